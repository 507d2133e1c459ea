#include "inject/install.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/privilege.h"
#include "inject/loader.h"
#include "inject/patches.h"

struct gate {
    const struct gate_plan *plan;
    const struct process *process;
    struct terrain *terrain;
    struct blueprint *blueprint;
    struct binary *file; /* NULL while the process has no gate of this build */
    struct gate_facts facts;
    bool has_old_terrain;
};

static bool refuse_second_profiler(const struct process *process, GError **error)
{
    return fail(error, "another pyheapbpf is attached to process %d; stop that one first", process->pid);
}

int gate_lock(const struct process *process, bool is_shared, GError **error)
{
    scoped_fd fd = process_open_entry(process, "mem", O_RDONLY);
    if (fd >= 0 && flock(fd, (is_shared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0)
        return g_steal_fd(&fd);
    if (errno == EWOULDBLOCK)
        refuse_second_profiler(process, error);
    else
        fail_as(error, errno == ESRCH || errno == ENOENT ? ERROR_NO_PROCESS : ERROR_FAILED,
                "cannot open process %d: %s; try again", process->pid, g_strerror(errno));
    return -1;
}

static bool has_contents(const struct binary *file, const GByteArray *contents)
{
    g_autofree uint8_t *found = g_malloc(contents->len);
    return pread(binary_fd(file), found, contents->len, 0) == contents->len &&
           memcmp(found, contents->data, contents->len) == 0;
}

/* Only reads. */
static struct gate *gate_find(const struct gate_plan *plan, const struct process *process)
{
    struct gate *gate = g_new(struct gate, 1);
    *gate = (struct gate){plan, process, .terrain = terrain_survey(process)};
    for (guint i = 0; i < gate->terrain->gates->len && !gate->blueprint; i++) {
        const struct placement *placement = &g_array_index(gate->terrain->gates, struct placement, i);
        scoped(blueprint) blueprint = blueprint_new(plan, placement);
        scoped(binary) file = blueprint ? binary_open(placement_open(placement, process, O_RDONLY)) : NULL;
        if (file && has_contents(file, blueprint->file)) {
            gate->blueprint = g_steal_pointer(&blueprint);
            gate->file = g_steal_pointer(&file);
        }
    }
    return gate;
}

void gate_free(struct gate *gate)
{
    if (!gate)
        return;
    terrain_free(gate->terrain);
    blueprint_free(gate->blueprint);
    binary_free(gate->file);
    g_free(gate);
}

static struct wiring *read_wiring(const struct gate *gate, const struct blueprint *wanted)
{
    return wiring_read(gate->plan, gate->process, gate->terrain->gate_code, wanted);
}

static bool is_wired(const struct gate *gate)
{
    scoped(wiring) way_out = read_wiring(gate, NULL);
    return way_out->patches->len;
}

bool gate_is_in(const struct gate_plan *plan, const struct process *process)
{
    scoped(gate) gate = gate_find(plan, process);
    return is_wired(gate);
}

/* Zeros if it has never been awake. */
static struct gate_orders read_orders(const struct gate *gate)
{
    struct gate_orders orders = {0};
    if (gate->file)
        process_read(gate->process, placement_state(&gate->blueprint->placement).start, &orders,
                     sizeof(orders));
    return orders;
}

static bool check_unheard(const struct gate *gate, GError **error)
{
    struct gate_orders orders = read_orders(gate);
    uint8_t site = EMPTY_FUNCTION_START;
    if (orders.seed)
        process_read(gate->process, gate->blueprint->placement.base + gate_site_offset(orders.site), &site,
                     1);
    return site == EMPTY_FUNCTION_START || refuse_second_profiler(gate->process, error);
}

bool gate_check_unheard(const struct gate_plan *plan, const struct process *process, GError **error)
{
    scoped(gate) gate = gate_find(plan, process);
    return check_unheard(gate, error);
}

static bool check_code(const struct gate *gate, const struct wiring *wiring, GError **error)
{
    return !wiring->has_foreign_code ||
           fail(error,
                "another tool has put probes or patches on the allocator of process %d; stop that tool first",
                gate->process->pid);
}

static bool check_suitable(const struct gate *gate, GError **error)
{
    pid_t pid = gate->process->pid;
    if (gate->plan->unhookable)
        return fail(error, "%s in process %d cannot be led to the gate safely; use another allocator",
                    gate->plan->unhookable, pid);
    if (!gate->plan->spare.address)
        return fail(error, "the code of process %d has no %d bytes to spare; use another build of Python",
                    pid, ERRAND_CODE_BYTES);
    if (machine_has_shadow_stack(gate->process))
        return fail(error, "process %d has a shadow stack, which the gate would break; run it without one",
                    pid);
    scoped_fd memory = process_open_entry(gate->process, "mem", O_WRONLY);
    return memory >= 0 ||
           fail(error, "cannot write to process %d: %s; %s", pid, g_strerror(errno), privilege_advice());
}

static bool draw(struct gate *gate, GError **error)
{
    struct placement placement = {0};
    blueprint_free(gate->blueprint);
    gate->blueprint =
        terrain_place(gate->terrain, gate->plan, &placement) ? blueprint_new(gate->plan, &placement) : NULL;
    if (!gate->blueprint)
        fail(error, "process %d has no free addresses near its allocator; restart it", gate->process->pid);
    return gate->blueprint != NULL;
}

static bool map_gate(struct gate *gate, struct halt *halt, GError **error)
{
    /* The list of mappings is long, so it is read during the halt only if an earlier try has failed. */
    if (gate->has_old_terrain) {
        terrain_free(gate->terrain);
        gate->terrain = terrain_survey(gate->process);
        if (!draw(gate, error))
            return false;
    }
    gate->has_old_terrain = true;
    gate->file = loader_map(halt, gate->plan, gate->blueprint, error);
    if (!gate->file)
        return false;
    const struct placement *placement = &gate->blueprint->placement;
    ranges_add(gate->terrain->gate_code,
               (struct range){placement->base, placement->base + GATE_STATE_OFFSET});
    for (guint i = 0; i < gate->plan->anchors->len; i++)
        ranges_add(gate->terrain->gate_code,
                   (struct range){placement->islands[i], placement->islands[i] + ISLAND_BYTES});
    return true;
}

static void note_objects(struct gate *gate, const struct wiring *wiring)
{
    gate->facts.sees_objects = wiring->reaches_objects;
    gate->facts.misses_objects = !wiring->reaches_objects && !wiring->objects_are_blocks;
}

static bool install(struct halt *halt, void *context, GError **error)
{
    struct gate *gate = context;
    if (read_orders(gate).sample_interval && !loader_wipe(halt, gate->plan, gate->blueprint, error))
        return false;
    if (!gate->file && !map_gate(gate, halt, error))
        return false;
    scoped(wiring) wiring = read_wiring(gate, gate->blueprint);
    note_objects(gate, wiring);
    return check_code(gate, wiring, error) && wiring_apply(wiring, halt, error);
}

static bool put_in(struct gate *gate, GError **error)
{
    scoped(wiring) wiring = read_wiring(gate, gate->blueprint);
    if (!check_suitable(gate, error) || !check_code(gate, wiring, error))
        return false;
    note_objects(gate, wiring);
    bool needs_calls = !gate->file || read_orders(gate).sample_interval;
    if (!gate->file && !draw(gate, error))
        return false;
    if ((needs_calls || wiring->patches->len) &&
        !halt_run(gate->process, (struct halt_request){install, gate, needs_calls},
                  &gate->facts.paused_seconds, error))
        return false;
    gate->facts.file = gate->file;
    gate->facts.state = placement_state(&gate->blueprint->placement);
    return true;
}

struct gate *gate_install(const struct gate_plan *plan, const struct process *process, GError **error)
{
    scoped(gate) gate = gate_find(plan, process);
    if (!check_unheard(gate, error))
        return NULL;
    g_autoptr(GError) failure = NULL;
    if (put_in(gate, &failure))
        return g_steal_pointer(&gate);
    fail(error, "%s, or leave out --inject, and it is only read", failure->message);
    return NULL;
}

bool gate_check_can_install(const struct gate_plan *plan, const struct process *process, GError **error)
{
    scoped_fd lock = gate_lock(process, false, error);
    scoped(gate) gate = gate_find(plan, process);
    scoped(wiring) wiring = read_wiring(gate, gate->blueprint);
    return lock >= 0 && check_unheard(gate, error) && check_suitable(gate, error) &&
           check_code(gate, wiring, error) && (gate->file || draw(gate, error)) && halt_check(process, error);
}

struct gate_facts gate_facts(const struct gate *gate)
{
    return gate->facts;
}

uint64_t gate_site_offset(uint32_t site)
{
    return blueprint_site_offset(site);
}

bool gate_wake(const struct gate *gate, uint32_t site, uint32_t sample_interval, GError **error)
{
    struct gate_orders orders = {site, sample_interval, (uint64_t)g_random_int() << 32 | g_random_int() | 1};
    uint64_t address = gate->facts.state.start, seed_offset = offsetof(struct gate_orders, seed);
    return (process_write(gate->process, address, &orders, seed_offset) &&
            process_write(gate->process, address + seed_offset, &orders.seed, sizeof(orders.seed))) ||
           fail(error, "cannot wake the gate in process %d: %s; try again", gate->process->pid,
                g_strerror(errno));
}

bool gate_is_whole(const struct gate *gate)
{
    scoped(wiring) wiring = read_wiring(gate, gate->blueprint);
    return !wiring->patches->len && wiring->reaches_objects >= gate->facts.sees_objects;
}

static bool unwire(struct halt *halt, void *context, GError **error)
{
    scoped(wiring) wiring = read_wiring(context, NULL);
    return wiring_apply(wiring, halt, error);
}

static bool unwire_and_wipe(struct halt *halt, void *context, GError **error)
{
    const struct gate *gate = context;
    return unwire(halt, context, error) && loader_wipe(halt, gate->plan, gate->blueprint, error);
}

bool gate_remove(const struct gate_plan *plan, const struct process *process, bool *was_in, GError **error)
{
    scoped(gate) gate = gate_find(plan, process);
    *was_in =
        is_wired(gate) || read_orders(gate).sample_interval || spare_code_is_taken(&plan->spare, process);
    double paused_seconds;
    /* A seccomp filter that has come since may keep the state from being wiped. */
    return !*was_in ||
           halt_run(process, (struct halt_request){unwire_and_wipe, gate, true}, &paused_seconds, NULL) ||
           halt_run(process, (struct halt_request){unwire, gate, false}, &paused_seconds, error);
}
