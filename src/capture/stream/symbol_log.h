/*
 * symbol_log.h - puts into a recording the names that its samples need, and no others, so that
 * it gives the same report on any machine. They are written as they come up, and so survive a
 * recorder that is killed.
 */
#pragma once
#include "base/buf.h"
#include "machine/model/origin.h"
#include "machine/sweep.h"

struct ks_symbol_log;

/* @machines must outlive the result. */
struct ks_symbol_log *ks_symbol_log_new(struct ks_machines *machines);
void ks_symbol_log_free(struct ks_symbol_log *log);

/* Adds the names of a sample's address and call chain. */
void ks_symbol_log_add_sample(struct ks_symbol_log *log, const struct ks_event *sample);
/* Adds the name of any other place, which was in use at @time_ns. */
void ks_symbol_log_add(struct ks_symbol_log *log, struct ks_place place, uint64_t time_ns);

/* Keeps the dsos that the log points to. */
void ks_symbol_log_mark(const struct ks_symbol_log *log, struct ks_sweep *sweep);

/* Tells the time of each event, whether it is a sample or not. */
void ks_symbol_log_pass_time(struct ks_symbol_log *log, uint64_t time_ns);

/* Appends chunks with the names that are new since the last call. @id is any event's. */
void ks_symbol_log_flush(struct ks_symbol_log *log, uint64_t id, struct ks_buf *out);

/* Appends the BUILD_ID feature: every kernel, and every file whose build-id is known. */
void ks_symbol_log_build_ids(const struct ks_symbol_log *log, struct ks_buf *out);
