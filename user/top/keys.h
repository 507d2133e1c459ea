/* What each key does in the live view. Only the view's thread calls this. */
#pragma once

#include "top/state.h"
#include "top/terminal.h"

enum key_result {
    KEY_RESULT_NONE,
    KEY_RESULT_REDRAW,
    KEY_RESULT_SAVE, /* the state has a snapshot */
    KEY_RESULT_QUIT,
};

enum key_result top_handle_key(struct top_state *state, struct key key);
