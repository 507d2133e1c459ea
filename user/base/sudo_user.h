/* The user who called sudo: launched commands run as that user, and results belong to them. */
#pragma once

#include <pwd.h>

/* NULL when not under sudo. Valid until the next look-up of a user. */
const struct passwd *sudo_user(void);
