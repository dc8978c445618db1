/* cgroups.h - the cgroups that perf_event can be limited to. */
#pragma once
#include "base/error.h"
#include "base/vec.h"

/*
 * Finds the folder of @name, which is a path below the hierarchy's root, as in perf, or the folder
 * itself. The result is in @arena.
 */
KS_MUST_CHECK int ks_cgroup_find(const char *name, struct ks_arena *arena, const char **folder,
				 struct ks_error *err);

/* Appends the names of the cgroups that the extended regular expression matches from its start. */
KS_MUST_CHECK int ks_cgroups_match(const char *pattern, struct ks_arena *arena,
				   struct ks_strings *names, struct ks_error *err);

/* Appends @folder and all cgroups below it, each before its children. They are in @arena. */
void ks_cgroup_list_tree(const char *folder, struct ks_arena *arena, struct ks_strings *folders);

/* Appends the threads that are in this very cgroup. */
void ks_cgroup_list_threads(const char *folder, struct ks_ints *tids);

/* Appends the processes that have a thread in this cgroup or below it, unless @pids has them. */
void ks_cgroup_list_processes(const char *folder, struct ks_ints *pids);
