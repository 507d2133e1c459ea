/* The names of native functions, as a person would write them. */
#pragma once

#define DEMANGLED_COLUMNS_MAX 200

/* "at::native::empty_cpu": with no return type, no parameters, and "<…>" for template arguments. */
char *demangle(const char *symbol);
