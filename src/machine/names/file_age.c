/* file_age.c - tells whether a file on this machine is still the one that was recorded. */
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "machine/names/loaders.h"

/* NTP slews the wall clock against the event clock by less than one part in this. */
#define SLEW 1000

/* Reads perf's CLOCK_DATA feature: a version, a clock id, and one instant in both clocks. */
static struct ks_clock_chunk reference_time(const struct ks_header *header)
{
	struct ks_span feature = header->features[KS_FEATURE_CLOCK_DATA];
	struct ks_cursor cur = ks_cursor_over(feature.data, feature.len, header->swap);
	struct ks_clock_chunk mark = { 0 };
	uint32_t version = ks_cursor_u32(&cur);

	ks_cursor_u32(&cur);
	mark.wall_ns = ks_cursor_u64(&cur);
	mark.time_ns = ks_cursor_u64(&cur);
	return version == 1 && !cur.failed ? mark : (struct ks_clock_chunk){ 0 };
}

/* Returns a wall-clock time by which all mappings so far existed, or UINT64_MAX if unknown. */
static uint64_t recorded_by_ns(const struct ks_machines *machines)
{
	struct ks_clock_chunk mark =
		machines->clock.wall_ns ? machines->clock : reference_time(machines->header);
	uint64_t written_ns = machines->written_ns ?: UINT64_MAX;
	uint64_t last_ns = KS_MAX(machines->header->last_sample_ns, machines->last_mapping_ns);
	uint64_t since_ns = last_ns - KS_MIN(last_ns, mark.time_ns);

	/* A live session reads each file when it is mapped, so the inode check is enough. */
	if (!mark.wall_ns || machines->is_live)
		return written_ns;
	return KS_MIN(written_ns, mark.wall_ns + since_ns + since_ns / SLEW);
}

/* File systems such as ext4 reuse the inode number of a file that was just removed. */
static bool has_other_generation(const char *path, uint64_t recorded)
{
	KS_AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	unsigned int generation[2] = { 0 }; /* the ioctl declares a long, but stores an int */

	return fd >= 0 && !ioctl(fd, FS_IOC_GETVERSION, generation) && generation[0] &&
	       generation[0] != (uint32_t)recorded;
}

/* On btrfs and overlayfs stat(2) and a mapping report different devices, which proves nothing. */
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
	/* A package manager can set mtime back, but not ctime. */
	return (uint64_t)st.st_ctim.tv_sec * KS_NS_PER_S + (uint64_t)st.st_ctim.tv_nsec >
		       recorded_by_ns(machines) ||
	       (!strcmp(path, dso->path) && is_other_inode(&dso->inode, path, &st));
}
