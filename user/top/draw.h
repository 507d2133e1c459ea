/* Draws the live view with ncurses. Only the view's thread calls this, while the terminal is open. */
#pragma once

#include "top/state.h"

/* Draws the whole screen. It also scrolls each table to its cursor, and notes how many rows each has room
 * for. */
void top_draw(struct top_state *state);
