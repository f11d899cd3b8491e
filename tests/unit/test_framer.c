/* Records come out as they went in, however they are fragmented and however the stream is cut. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>

#include "nfsd/framer.h"
#include "tests/unit/unit.h"

enum { RECORDS = 50, LEN_MAX = 300 };

static void add_fragment(struct buf *stream, const char *bytes, size_t len, bool last)
{
    uint32_t mark = htonl((uint32_t)len | (last ? RECORD_LAST : 0));

    buf_add(stream, &mark, sizeof mark);
    buf_add(stream, bytes, len);
}

static void add_in_fragments(struct buf *stream, struct record record, uint64_t *seed)
{
    while (draw_below(seed, 2)) {
        size_t len = draw_below(seed, record.len + 1);
        add_fragment(stream, record.bytes, len, false);
        record = (struct record){ record.bytes + len, record.len - len };
    }
    add_fragment(stream, record.bytes, record.len, true);
}

static void expect_records(const struct buf *stream, const struct record *sent, size_t step_max,
                           uint64_t *seed)
{
    struct framer framer = { 0 };
    size_t used = 0, arrived = 0;

    for (size_t next = 0; next < RECORDS;) {
        struct record record;
        ssize_t taken = framer_next(&framer, stream->data + used, arrived - used, &record);
        assert_in_range(taken, 0, arrived - used);
        used += (size_t)taken;
        if (record.bytes) {
            assert_int_equal(record.len, sent[next].len);
            assert_memory_equal(record.bytes, sent[next++].bytes, record.len);
            continue;
        }
        size_t step = 1 + draw_below(seed, step_max);
        assert_in_range(used + framer_wants(stream->data + used, arrived - used), arrived + 1, stream->len);
        arrived = MIN(arrived + step, stream->len);
    }
    assert_int_equal(used, stream->len);
    framer_free(&framer);
}

static void any_fragments_in_any_reads(UNUSED void **state)
{
    for (uint64_t round = 0, seed = 1; round < 200; round++) {
        char noise[2 * LEN_MAX];
        struct record sent[RECORDS];
        struct buf stream = { 0 };

        for (size_t i = 0; i < sizeof noise; i++)
            noise[i] = (char)draw(&seed);
        for (size_t i = 0; i < RECORDS; i++) {
            sent[i].bytes = noise + draw_below(&seed, LEN_MAX);
            sent[i].len = draw_below(&seed, i % 5 ? LEN_MAX : 2);
            add_in_fragments(&stream, sent[i], &seed);
        }
        expect_records(&stream, sent, (size_t)1 << round % 14, &seed);
        buf_free(&stream);
    }
}

/* What a fresh framer makes of a record in two fragments, of which `withheld` bytes have yet to come. */
static ssize_t frame_two(size_t first, size_t second, size_t withheld)
{
    char *zeroes = xcalloc(first + second, 1);
    struct framer framer = { 0 };
    struct buf stream = { 0 };
    struct record record;

    add_fragment(&stream, zeroes, first, false);
    add_fragment(&stream, zeroes, second, true);
    ssize_t taken = framer_next(&framer, stream.data, stream.len - withheld, &record);
    framer_free(&framer);
    buf_free(&stream);
    free(zeroes);
    return taken < 0 ? taken : (ssize_t)record.len;
}

static void the_limit_is_on_the_whole_record_and_needs_only_the_mark(UNUSED void **state)
{
    size_t firsts[] = { 0, 1, RECORD_MAX };

    for (size_t i = 0; i < ARRAY_LEN(firsts); i++) {
        size_t rest = RECORD_MAX - firsts[i];
        assert_int_equal(frame_two(firsts[i], rest, 0), RECORD_MAX);
        assert_int_equal(frame_two(firsts[i], rest + 1, rest + 1), -EMSGSIZE);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_fragments_in_any_reads),
        cmocka_unit_test(the_limit_is_on_the_whole_record_and_needs_only_the_mark),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
