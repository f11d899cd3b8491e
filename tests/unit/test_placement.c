/* Placement over 1,000 members, by simulation of the function that servers use. */
#include "tests/unit/unit.h"

#include "cluster/placement.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { MEMBERS = 100 }; /* the time grows with the square */
#else
enum { MEMBERS = 1000 };
#endif

/* With 2,000 ranges each, chance alone leaves the extremes about 7% from even. */
enum { RANGES_EACH = 2000 };

static void make_members(struct contender *members, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++)
        members[i] = (struct contender){ draw(&seed), 1e12 };
}

static void the_load_is_even(UNUSED void **state)
{
    static struct contender members[MEMBERS];
    static unsigned loads[MEMBERS];
    unsigned least = UINT32_MAX, most = 0;
    uint64_t seed = 1;

    make_members(members, MEMBERS, 2);
    for (size_t i = 0; i < (size_t)MEMBERS * RANGES_EACH; i++)
        loads[placement_owner(members, MEMBERS, draw(&seed))]++;
    for (size_t i = 0; i < MEMBERS; i++) {
        least = MIN(least, loads[i]);
        most = MAX(most, loads[i]);
    }
    print_message("members own %u to %u ranges\n", least, most);
    assert_in_range(least, RANGES_EACH / 10 * 9, RANGES_EACH);
    assert_in_range(most, RANGES_EACH, RANGES_EACH / 10 * 11);
}

static void a_join_moves_only_the_newcomers_share(UNUSED void **state)
{
    enum { RANGES = 200 * 1000 };
    static struct contender members[MEMBERS + 1];
    unsigned moved = 0;
    uint64_t seed = 3;

    make_members(members, MEMBERS + 1, 4);
    for (size_t i = 0; i < RANGES; i++) {
        uint64_t range = draw(&seed);
        size_t before = 1 + placement_owner(members + 1, MEMBERS, range);
        size_t after = placement_owner(members, MEMBERS + 1, range);
        assert_true(after == before || after == 0);
        moved += after != before;
    }
    print_message("a join moves %u of %d ranges\n", moved, RANGES);
    assert_in_range(moved, RANGES / MEMBERS * 3 / 4, RANGES / MEMBERS * 5 / 4);
}

static void shares_follow_the_sizes_in_any_order(UNUSED void **state)
{
    const struct contender members[] = { { 1, 1e9 }, { 2, 3e9 }, { 3, 6e9 } };
    const struct contender reversed[] = { members[2], members[1], members[0] };
    unsigned loads[3] = { 0 };

    for (uint64_t range = 0; range < 100000; range++) {
        size_t owner = placement_owner(members, 3, range);
        assert_int_equal(placement_owner(reversed, 3, range), 2 - owner);
        loads[owner]++;
    }
    assert_in_range(loads[0], 9500, 10500);
    assert_in_range(loads[1], 29000, 31000);
    assert_in_range(loads[2], 59000, 61000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_load_is_even),
        cmocka_unit_test(a_join_moves_only_the_newcomers_share),
        cmocka_unit_test(shares_follow_the_sizes_in_any_order),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
