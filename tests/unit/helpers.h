/* helpers.h - cmocka, and what the unit tests share. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/compiler.h"

#define TEST(name) static void name(void **state KS_UNUSED)

/* The next of a seeded sequence, below @limit. */
uint64_t test_random(uint64_t *seed, uint64_t limit);
