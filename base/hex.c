#include "base/hex.h"

void hex_write(const void *bytes, size_t len, char *out)
{
    static const char digits[] = "0123456789abcdef";

    for (const uint8_t *byte = bytes; len--; byte++) {
        *out++ = digits[*byte >> 4];
        *out++ = digits[*byte & 15];
    }
    *out = '\0';
}

char *hex_encode(const void *bytes, size_t len)
{
    char *hex = xmalloc(2 * len + 1);

    hex_write(bytes, len, hex);
    return hex;
}

static int digit_value(char digit)
{
    return digit >= '0' && digit <= '9' ? digit - '0' : digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

bool hex_decode(const char *hex, void *out, size_t len)
{
    for (uint8_t *byte = out; len--; hex += 2) {
        int high = digit_value(hex[0]), low = high < 0 ? -1 : digit_value(hex[1]);
        if (low < 0)
            return false;
        *byte++ = (uint8_t)(high << 4 | low);
    }
    return !*hex;
}
