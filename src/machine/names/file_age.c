#include "machine/names/file_age.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "perfdata/chunks/clock_marks.h"

/* NTP slews the time of day against the clock of the events by less than one part in this. */
#define SLEW 1000

void ks_apply_clock(struct ks_machines *machines, struct ks_cursor *body)
{
	struct ks_clock_mark mark = ks_clock_mark_get(body);

	if (!body->failed)
		machines->clock = mark;
}

void ks_apply_written(struct ks_machines *machines, struct ks_cursor *body)
{
	uint64_t wall_ns = ks_cursor_u64(body);

	if (!body->failed)
		machines->written_ns = KS_MIN(machines->written_ns ?: UINT64_MAX, wall_ns);
}

/* perf's CLOCK_DATA feature: a version, a clock's id, and one moment by that clock and by day. */
static struct ks_clock_mark reference_time(const struct ks_header *header)
{
	struct ks_span feature = header->features[KS_FEATURE_CLOCK_DATA];
	struct ks_cursor cur = ks_cursor_over(feature.data, feature.len, header->swap);
	struct ks_clock_mark mark = { 0 };
	uint32_t version = ks_cursor_u32(&cur);

	ks_cursor_u32(&cur);
	mark.wall_ns = ks_cursor_u64(&cur);
	mark.time_ns = ks_cursor_u64(&cur);
	return version == 1 && !cur.failed ? mark : (struct ks_clock_mark){ 0 };
}

/* A time of day by which every mapping so far had been made; UINT64_MAX if none is known. */
static uint64_t recorded_by_ns(const struct ks_machines *machines)
{
	struct ks_clock_mark mark =
		machines->clock.wall_ns ? machines->clock : reference_time(machines->header);
	uint64_t written_ns = machines->written_ns ?: UINT64_MAX;
	uint64_t last_ns = KS_MAX(machines->header->last_sample_ns, machines->last_mapping_ns);
	uint64_t since_ns = last_ns - KS_MIN(last_ns, mark.time_ns);

	/* A live session reads each file as it comes up, and the inode tells if it is another. */
	if (!mark.wall_ns || machines->is_live)
		return written_ns;
	return KS_MIN(written_ns, mark.wall_ns + since_ns + since_ns / SLEW);
}

/* File systems such as ext4 give a new file the number of the one that was just removed. */
static bool has_other_generation(const char *path, uint64_t recorded)
{
	KS_AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	unsigned int generation[2] = { 0 }; /* the request names a long, and gets an int */

	return fd >= 0 && !ioctl(fd, FS_IOC_GETVERSION, generation) && generation[0] &&
	       generation[0] != (uint32_t)recorded;
}

/* On btrfs and overlayfs stat(2) shows another device than a mapping does, so nothing follows. */
static bool is_other_inode(const struct ks_inode *inode, const char *path, const struct stat *st)
{
	if (!inode->number || !S_ISREG(st->st_mode) ||
	    makedev(inode->major, inode->minor) != st->st_dev)
		return false;
	return inode->number != st->st_ino ||
	       (inode->generation && has_other_generation(path, inode->generation));
}

bool ks_changed_since_recording(const struct ks_machines *machines, const struct ks_dso *dso,
				const char *path)
{
	struct stat st;

	if (stat(path, &st))
		return false;
	/* A package manager sets the time of modification back, but cannot set that of change. */
	return (uint64_t)st.st_ctim.tv_sec * KS_NS_PER_S + (uint64_t)st.st_ctim.tv_nsec >
		       recorded_by_ns(machines) ||
	       (!strcmp(path, dso->path) && is_other_inode(&dso->inode, path, &st));
}
