/* terminal.h - takes the terminal over, and gives it back however the process ends or stops. */
#pragma once
#define NCURSES_WIDECHAR 1
#include <curses.h>

#include "base/error.h"
#include "result/result.h"

/* Returns whether standard input and output are our terminal, and it can place its cursor. */
bool ks_terminal_is_usable(void);

KS_MUST_CHECK int ks_terminal_open(struct ks_error *err);
void ks_terminal_close(void);

/* Returns a typed key as getch() does, or ERR. KEY_EXIT means that the terminal has gone. */
int ks_terminal_key(void);

/* Returns A_NORMAL if the terminal has no colours, or NO_COLOR is set. */
attr_t ks_terminal_colour(enum ks_colour hue);
