/* tinyvm.h - what the tiny VMM needs from each architecture. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include <linux/kvm.h>

#define TINYVM_RAM_BYTES (1u << 20)
/* Mapped by the guest, and backed by no memory slot. */
#define TINYVM_MMIO_GPA 0x100000u
/* From here up, "fault" touches one new page each turn. */
#define TINYVM_UNTOUCHED_GPA 0x10000u

/* Runs an ioctl that must succeed, and returns its result. */
#define TINYVM_IOCTL(fd, request, arg) tinyvm_ioctl(fd, request, (unsigned long)(arg), #request)
int tinyvm_ioctl(int fd, unsigned long request, unsigned long arg, const char *name);

/* For the usage text. The first is the default. */
extern const char tinyvm_exit_kinds[];

/* Writes a guest that loops over one exit of @kind, which may be NULL. False if there is none. */
bool tinyvm_load_guest(uint8_t *ram, const char *kind);

/* Makes @vcpu start that loop, for @count turns. */
void tinyvm_reset_vcpu(int kvm, int vm, int vcpu, uint64_t count);

/* Whether this exit is the guest's last. It is never re-entered, so it is never counted. */
bool tinyvm_guest_done(const struct kvm_run *run);
