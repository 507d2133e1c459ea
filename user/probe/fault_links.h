/*
 * Attaches the BPF programs that run at every page fault of the machine. They are the one for the rss_stat
 * tracepoint, and those of bpf/arch, whose names end in "_fault". One thread at a time may use an object.
 */
#pragma once

#include <bpf/libbpf.h>
#include <glib.h>

/* Keeps libbpf from attaching these programs with the others. Call it before the object is loaded. */
void fault_links_prepare(struct bpf_object *object);

/* Returns the links, which stay attached until the caller frees the array. Returns NULL and sets errno on
 * failure. */
GPtrArray *fault_links_attach(struct bpf_object *object);
