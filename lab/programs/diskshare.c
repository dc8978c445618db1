/*
 * diskshare.c - carries 9P through an ATA disk, on a host that has no virtio.
 *
 * The disk is a file that lab/kvmlab/disk_shares.py has open too. Its first sector names the share
 * that a request is for, and is cleared once the reply has taken the request's place in the
 * sectors after it. The parallel port is the doorbell.
 */
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/io.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SECTOR_BYTES = 512, MAX_SECTORS = 128, TAG_LBA = 0, MESSAGE_LBA = 1 };
enum { ATA_DATA = 0x1f0, ATA_COUNT = 0x1f2, ATA_LBA, ATA_DEVICE = 0x1f6, ATA_COMMAND };
enum { ATA_STATUS = ATA_COMMAND, ATA_CONTROL = 0x3f6 };
enum { ATA_READ = 0x20, ATA_WRITE = 0x30, ATA_MASTER_BY_LBA = 0xe0, ATA_NO_INTERRUPTS = 0x02 };
enum { ATA_FAILED = 0x01, ATA_BUSY = 0x80 };
enum { PARALLEL_CONTROL = 0x37a, PARALLEL_SELECTED = 0x0c, PARALLEL_STROBE = 0x01 };

static union {
	uint32_t size; /* of the whole message, in little endian */
	char bytes[MAX_SECTORS * SECTOR_BYTES];
} message;

static void await_disk(void)
{
	uint8_t status;

	/* glibc's insw() and outsw() do not tell the compiler that they touch memory. */
	__asm__ volatile("" ::: "memory");
	while ((status = inb(ATA_STATUS)) & ATA_BUSY)
		;
	if (status & ATA_FAILED)
		errx(1, "the disk failed");
}

static void transfer(uint8_t command, uint8_t lba, char *data, size_t bytes)
{
	outb(ATA_MASTER_BY_LBA, ATA_DEVICE);
	outb((uint8_t)((bytes + SECTOR_BYTES - 1) / SECTOR_BYTES), ATA_COUNT);
	outb(lba, ATA_LBA);
	outb(0, ATA_LBA + 1);
	outb(0, ATA_LBA + 2);
	outb(command, ATA_COMMAND);
	for (size_t at = 0; at < bytes; at += SECTOR_BYTES) {
		await_disk();
		if (command == ATA_READ)
			insw(ATA_DATA, data + at, SECTOR_BYTES / 2);
		else
			outsw(ATA_DATA, data + at, SECTOR_BYTES / 2);
	}
	await_disk();
}

static size_t message_size(void)
{
	size_t size = le32toh(message.size);

	if (size < sizeof(message.size) || size > sizeof(message))
		errx(1, "a message has %zu bytes", size);
	return size;
}

/* Replaces the request in `message` with its reply. */
static void exchange(const char *tag)
{
	char sector[SECTOR_BYTES] = { 0 };

	snprintf(sector, sizeof(sector), "%s", tag);
	transfer(ATA_WRITE, MESSAGE_LBA, message.bytes, message_size());
	transfer(ATA_WRITE, TAG_LBA, sector, sizeof(sector));
	outb(PARALLEL_SELECTED | PARALLEL_STROBE, PARALLEL_CONTROL);
	outb(PARALLEL_SELECTED, PARALLEL_CONTROL);
	/* The emulator skips idle time, so a sleep here would let the host's clock race ahead. */
	while (*sector)
		transfer(ATA_READ, TAG_LBA, sector, sizeof(sector));
	transfer(ATA_READ, MESSAGE_LBA, message.bytes, SECTOR_BYTES);
	if (message_size() > SECTOR_BYTES)
		transfer(ATA_READ, MESSAGE_LBA + 1, message.bytes + SECTOR_BYTES,
			 message_size() - SECTOR_BYTES);
}

static void relay(const char *tag, int kernel)
{
	/* Each share has a relay of its own, and they take turns at the disk. */
	int lock = open("/run/diskshare.lock", O_CREAT | O_RDWR, 0600);

	if (lock < 0 || ioperm(0, ATA_CONTROL + 1, 1))
		err(1, "cannot use the disk");
	setpriority(PRIO_PROCESS, 0, PRIO_MIN);
	outb(ATA_NO_INTERRUPTS, ATA_CONTROL);
	while (recv(kernel, &message, sizeof(message.size), MSG_PEEK | MSG_WAITALL) > 0 &&
	       recv(kernel, &message, message_size(), MSG_WAITALL) > 0) {
		flock(lock, LOCK_EX);
		exchange(tag);
		flock(lock, LOCK_UN);
		if (send(kernel, &message, message_size(), 0) < 0)
			err(1, "cannot pass on a reply");
	}
}

int main(int argc, char **argv)
{
	int ends[2];

	if (argc < 3)
		errx(2, "usage: diskshare TAG COMMAND...\n"
			"Runs COMMAND with a 9P connection to that share as its standard input.");
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
		err(1, "socketpair");

	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	if (!child) {
		close(ends[0]);
		relay(argv[1], ends[1]);
		return 0;
	}
	dup2(ends[0], STDIN_FILENO);
	execvp(argv[2], argv + 2);
	err(1, "%s", argv[2]);
}
