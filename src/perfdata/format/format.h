/* format.h - the numbers of the perf.data format. The kernel's own are in linux/perf_event.h. */
#pragma once
#include <linux/perf_event.h>

#include "base/compiler.h"

/* "PERFILE2" as a little-endian integer. A big-endian writer stores it the other way round. */
#define KS_FILE_MAGIC UINT64_C(0x32454c4946524550)
/* The magic number up to Linux 3.3. It reads the same in both byte orders. */
#define KS_OLD_FILE_MAGIC "PERFFILE"

enum {
	KS_PIPE_HEADER_BYTES = 16,
	KS_FILE_HEADER_BYTES = 104,
	KS_SECTION_BYTES = 16,	    /* u64 offset, u64 size */
	KS_RECORD_HEADER_BYTES = 8, /* u32 type, u16 misc, u16 size */
	KS_MAX_RECORD_BYTES = 65535,
	KS_MAX_FEATURES = 256,
};

enum ks_record_type {
	/* This kernel record is newer than the headers that we build with. */
	KS_RECORD_CALLCHAIN_DEFERRED = 22,

	/* The recording tool writes these records. They carry no sample id. */
	KS_RECORD_ATTR = 64,
	KS_RECORD_EVENT_TYPE = 65,
	KS_RECORD_TRACING_DATA = 66,
	KS_RECORD_BUILD_ID = 67,
	KS_RECORD_FINISHED_ROUND = 68,
	KS_RECORD_ID_INDEX = 69,
	KS_RECORD_AUXTRACE_INFO = 70,
	KS_RECORD_AUXTRACE = 71,
	KS_RECORD_AUXTRACE_ERROR = 72,
	KS_RECORD_THREAD_MAP = 73,
	KS_RECORD_CPU_MAP = 74,
	KS_RECORD_STAT_CONFIG = 75,
	KS_RECORD_STAT = 76,
	KS_RECORD_STAT_ROUND = 77,
	KS_RECORD_EVENT_UPDATE = 78,
	KS_RECORD_TIME_CONV = 79,
	KS_RECORD_FEATURE = 80,
	KS_RECORD_COMPRESSED = 81,
	KS_RECORD_FINISHED_INIT = 82,
	KS_RECORD_COMPRESSED2 = 83,
	KS_RECORD_BPF_METADATA = 84,
	KS_RECORD_SCHEDSTAT_CPU = 85,
	KS_RECORD_SCHEDSTAT_DOMAIN = 86,
	KS_RECORD_TYPE_LIMIT = 128,

	/* These types never appear in a file. Only the reader yields them. */
	KS_RECORD_PAYLOAD = 0x10000, /* a piece of what follows TRACING_DATA or AUXTRACE */
	KS_RECORD_UNDECODED,	     /* a whole record that is malformed, or of no known event */
};

enum ks_feature {
	KS_FEATURE_TRACING_DATA = 1,
	KS_FEATURE_BUILD_ID = 2,
	KS_FEATURE_HOSTNAME = 3,
	KS_FEATURE_OSRELEASE = 4,
	KS_FEATURE_VERSION = 5,
	KS_FEATURE_ARCH = 6,
	KS_FEATURE_NRCPUS = 7,
	KS_FEATURE_CPUDESC = 8,
	KS_FEATURE_CPUID = 9,
	KS_FEATURE_TOTAL_MEM = 10,
	KS_FEATURE_CMDLINE = 11,
	KS_FEATURE_EVENT_DESC = 12,
	KS_FEATURE_CPU_TOPOLOGY = 13,
	KS_FEATURE_NUMA_TOPOLOGY = 14,
	KS_FEATURE_BRANCH_STACK = 15,
	KS_FEATURE_PMU_MAPPINGS = 16,
	KS_FEATURE_GROUP_DESC = 17,
	KS_FEATURE_AUXTRACE = 18,
	KS_FEATURE_STAT = 19,
	KS_FEATURE_CACHE = 20,
	KS_FEATURE_SAMPLE_TIME = 21,
	KS_FEATURE_MEM_TOPOLOGY = 22,
	KS_FEATURE_CLOCKID = 23,
	KS_FEATURE_DIR_FORMAT = 24,
	KS_FEATURE_BPF_PROG_INFO = 25,
	KS_FEATURE_BPF_BTF = 26,
	KS_FEATURE_COMPRESSED = 27,
	KS_FEATURE_CPU_PMU_CAPS = 28,
	KS_FEATURE_CLOCK_DATA = 29,
	KS_FEATURE_HYBRID_TOPOLOGY = 30,
	KS_FEATURE_PMU_CAPS = 31,
	KS_FEATURE_CPU_DOMAIN_INFO = 32,
	KS_FEATURE_E_MACHINE = 33,
	KS_FEATURE_CLN_SIZE = 34,
};

/* This call-chain mark is followed by the cookie of a later CALLCHAIN_DEFERRED record. */
#define KS_CONTEXT_USER_DEFERRED ((uint64_t)-640)

/* The subtypes of EVENT_UPDATE that we read. The second marks one of kvmscope's own records. */
enum { KS_EVENT_UPDATE_NAME = 2, KS_EVENT_UPDATE_CHUNK = 240 };
#define KS_CHUNK_SIGNATURE "KVMS"

/* This misc bit of a build-id entry says that the byte after the id holds its length. */
#define KS_MISC_BUILD_ID_SIZE (1u << 15)
/* This misc bit of LOST_SAMPLES says that a BPF filter dropped the samples on purpose. */
#define KS_MISC_LOST_SAMPLES_BPF (1u << 15)

/* A machine is known by the pid of its VMM. These two stand for machines that have none. */
enum { KS_HOST_PID = -1, KS_DEFAULT_GUEST_PID = 0 };
