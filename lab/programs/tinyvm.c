/* tinyvm.c - a VMM whose guest makes an exact number of exits of one kind. */
#include "tinyvm.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_VCPUS 256

static _Noreturn void usage(void)
{
	errx(2,
	     "usage: tinyvm [--exit KIND] [--count N] [--vcpus N] [--name NAME] [--gate FILE]\n"
	     "              [--linger SECONDS] [--thread-names]\n"
	     "  --exit          %s; the first by default\n"
	     "  --count         exits on each vCPU; 0 runs until killed\n"
	     "  --name          only stands on the command line, where a VM's name is looked for\n"
	     "  --gate          create the VM, then wait for FILE to exist before running it\n"
	     "  --linger        keep the VM this long after its guest has finished\n"
	     "  --thread-names  name the vCPU threads as QEMU does",
	     tinyvm_exit_kinds);
}

struct settings {
	const char *kind, *gate;
	uint64_t count;
	unsigned int vcpus, linger_s;
	bool thread_names;
};

struct vcpu {
	int fd;
	struct kvm_run *run;
	pthread_t thread;
	char name[24]; /* empty: that of the process */
};

int tinyvm_ioctl(int fd, unsigned long request, unsigned long arg, const char *name)
{
	int ret;

	do
		ret = ioctl(fd, request, arg);
	while (ret < 0 && errno == EINTR);
	if (ret < 0)
		err(1, "%s", name);
	return ret;
}

static void *map(size_t size, int flags, int fd)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

static void *run_vcpu(void *arg)
{
	struct vcpu *vcpu = arg;

	if (*vcpu->name)
		pthread_setname_np(pthread_self(), vcpu->name);
	for (;;) {
		TINYVM_IOCTL(vcpu->fd, KVM_RUN, 0);
		if (tinyvm_guest_done(vcpu->run))
			return NULL;
		if (vcpu->run->exit_reason != KVM_EXIT_IO &&
		    vcpu->run->exit_reason != KVM_EXIT_MMIO)
			errx(1, "unexpected exit %u", vcpu->run->exit_reason);
	}
}

static struct settings parse_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "exit", required_argument, NULL, 'e' },
		{ "count", required_argument, NULL, 'c' },
		{ "vcpus", required_argument, NULL, 'v' },
		{ "name", required_argument, NULL, 'n' },
		{ "gate", required_argument, NULL, 'g' },
		{ "linger", required_argument, NULL, 'l' },
		{ "thread-names", no_argument, NULL, 't' },
		{ 0 },
	};
	struct settings set = { .count = 1000, .vcpus = 1 };

	for (int letter; (letter = getopt_long_only(argc, argv, "", options, NULL)) != -1;) {
		if (letter == 'e')
			set.kind = optarg;
		else if (letter == 'c')
			set.count = strtoull(optarg, NULL, 0);
		else if (letter == 'v')
			set.vcpus = (unsigned int)strtoul(optarg, NULL, 0);
		else if (letter == 'g')
			set.gate = optarg;
		else if (letter == 'l')
			set.linger_s = (unsigned int)strtoul(optarg, NULL, 0);
		else if (letter == 't')
			set.thread_names = true;
		else if (letter != 'n')
			usage();
	}
	if (optind != argc || !set.vcpus || set.vcpus > MAX_VCPUS)
		usage();
	return set;
}

int main(int argc, char **argv)
{
	struct settings set = parse_options(argc, argv);
	uint8_t *ram = map(TINYVM_RAM_BYTES, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	if (!tinyvm_load_guest(ram, set.kind))
		usage();

	int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);

	if (kvm < 0)
		err(1, "/dev/kvm");

	int vm = TINYVM_IOCTL(kvm, KVM_CREATE_VM, 0);
	size_t run_size = (size_t)TINYVM_IOCTL(kvm, KVM_GET_VCPU_MMAP_SIZE, 0);
	struct kvm_userspace_memory_region slot = {
		.memory_size = TINYVM_RAM_BYTES,
		.userspace_addr = (uintptr_t)ram,
	};
	struct vcpu vcpus[MAX_VCPUS] = { 0 };

	TINYVM_IOCTL(vm, KVM_SET_USER_MEMORY_REGION, &slot);
	for (unsigned int i = 0; i < set.vcpus; i++) {
		vcpus[i].fd = TINYVM_IOCTL(vm, KVM_CREATE_VCPU, i);
		vcpus[i].run = map(run_size, MAP_SHARED, vcpus[i].fd);
		tinyvm_reset_vcpu(kvm, vm, vcpus[i].fd, set.count);
		if (set.thread_names)
			snprintf(vcpus[i].name, sizeof(vcpus[i].name), "CPU %u/KVM", i);
	}

	while (set.gate && access(set.gate, F_OK))
		usleep(100000);
	for (unsigned int i = 0; i < set.vcpus; i++)
		if (pthread_create(&vcpus[i].thread, NULL, run_vcpu, &vcpus[i]))
			errx(1, "cannot start a vCPU thread");
	for (unsigned int i = 0; i < set.vcpus; i++)
		pthread_join(vcpus[i].thread, NULL);
	sleep(set.linger_s);
	return 0;
}
