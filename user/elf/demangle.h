/* Turns the symbols of native functions into short, readable names. Any thread may call it. */
#pragma once

#define DEMANGLED_COLUMNS_MAX 200

/*
 * Returns the name for a C, C++ or Rust symbol, such as "at::native::empty_cpu". It leaves out the return
 * type and the parameters, and shows template arguments as "<…>". The name is printable, and at most
 * DEMANGLED_COLUMNS_MAX columns wide. A symbol that cannot be demangled is returned as it is, within the same
 * limits. The caller frees the result.
 */
char *demangle(const char *symbol);
