#include "base/blocking.h"

_Thread_local bool blocking_is_forbidden;
