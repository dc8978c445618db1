/* search.h - finds the file that some code came from, and the debug file that goes with it. */
#pragma once
#include "symbols/elf.h"
#include "symbols/folder_index.h"

#define KS_MAX_ROOTS 3

/* The tarball of `perf archive` is a part of perf's cache. This format takes its path. */
#define KS_ARCHIVE_ADVICE                                                                          \
	"unpack it with `mkdir DIR && tar xf %s -C DIR`, and give --buildid-dir DIR"

struct ks_search {
	const char *path;		    /* on its own machine; NULL if unknown */
	struct ks_build_id build_id;	    /* if known, a file must match it */
	struct ks_root roots[KS_MAX_ROOTS]; /* where @path may be, the likeliest first */
	size_t root_count;
	struct ks_folder_index *indexes[KS_MAX_ROOTS]; /* of each root; NULL where there is none */
	uint64_t scan_deadline_ns; /* until when to wait for one; see ks_folder_index_wait() */
	const char *cache;	   /* perf's build-id cache; NULL stands for ~/.debug */
	bool offline;		   /* ask no debuginfod server */
};

/* The result of a search. Start with zeroes. */
struct ks_found {
	struct ks_elf *image;  /* the file itself */
	struct ks_elf *debug;  /* looked for only if there is no @image with a full symbol table */
	struct ks_error miss;  /* why the search's path failed; code 0 if it was not tried */
	bool awaits_scan;      /* nothing was taken, since a scan still runs; search again later */
	const char *unscanned; /* a root's folder whose scan was cut short; or NULL */
};

void ks_found_fini(struct ks_found *found);

/* Searches for the files that @found does not have yet. */
void ks_search_files(const struct ks_search *search, struct ks_found *found);

/* Searches for the file itself, even where its debug file would give its names. */
void ks_search_image(const struct ks_search *search, struct ks_found *found);

/* Returns the path of @leaf ("elf", "kallsyms") in perf's cache, or NULL. The caller frees it. */
char *ks_search_cache_path(const struct ks_search *search, const char *leaf);
