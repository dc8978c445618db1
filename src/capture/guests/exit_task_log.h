/*
 * exit_task_log.h - writes into a recording which guest task each vCPU's exits belong to. BPF
 * looks at every exit, but tells only of a change.
 */
#pragma once
#include "capture/guests/guest_bpf.h"
#include "capture/record/recorder.h"

struct ks_exit_task_log;

/* Attaches @bpf to the host's exits. It tells of the guests that are added to it. */
KS_MUST_CHECK int ks_exit_task_log_open(struct ks_guest_bpf *bpf, struct ks_recorder *recorder,
					struct ks_exit_task_log **out, struct ks_error *err);
void ks_exit_task_log_free(struct ks_exit_task_log *log);
KS_DEFINE_AUTO(ks_exit_task_log)

/*
 * Appends the chunks of this round, after the samples' rings were emptied. BPF goes on finding the
 * last task of a kernel that has stopped, so only the VMs whose pids are in @running get tasks.
 */
void ks_exit_task_log_round(struct ks_exit_task_log *log, const struct ks_map *running,
			    struct ks_buf *out);

/* Appends each vCPU's present task, for a recording that begins here. */
void ks_exit_task_log_describe(const struct ks_exit_task_log *log, struct ks_buf *out);
