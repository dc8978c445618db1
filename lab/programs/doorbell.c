/* doorbell.c - in a Linux guest under QEMU, rings its first virtio device for nothing. */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#define BAR "/sys/bus/virtio/devices/virtio0/../resource4"
/* QEMU puts the doorbell of a device's first queue here. */
#define DOORBELL_OFFSET 0x3000

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: doorbell COUNT");

	volatile uint16_t *doorbell = mmap(NULL, sizeof(*doorbell), PROT_WRITE, MAP_SHARED,
					   open(BAR, O_RDWR), DOORBELL_OFFSET);

	if (doorbell == MAP_FAILED)
		err(1, BAR);
	for (unsigned long left = strtoul(argv[1], NULL, 0); left; left--)
		*doorbell = 0;
	return 0;
}
