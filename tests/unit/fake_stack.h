/* fake_stack.h - a sample of the made-up guest, whose stack a test builds frame by frame. */
#pragma once
#include "fake_guest.h"
#include "guest/unwind/frames.h"
#include "guest/unwind/unwind.h"

#define USER_IP (FAKE_USER_GVA + 0x1100)
#define USER_CALLER (FAKE_USER_GVA + 0x1200)
#define USER_MAIN (FAKE_USER_GVA + 0x1300)
#define USER_SP UINT64_C(0x7ffc0000)
#define OTHER_STACK_GVA UINT64_C(0xffffc90000004000)

/* A task that has entered the kernel. Frames are then pushed onto its stack. */
struct scene {
	struct fake_guest guest;
	struct ks_guest_kernel *kernel;
	struct ks_solver solver;
	struct ks_snapshot snapshot;
	uint64_t stack[FAKE_STACK_BYTES / 8], other_stack[64], user_stack[8];
	uint64_t user_regs;
};

uint64_t *word(struct scene *scene, uint64_t gva);
void add_piece(struct scene *scene, uint64_t gva, const void *data, size_t size);

/* Returns where they lie. */
uint64_t push_registers(struct scene *scene, uint64_t ip, uint64_t sp, uint64_t fp);
struct scene *scene_new(struct fake_options options);
void scene_free(struct scene *scene);
KS_DEFINE_AUTO(scene)

/* Pushes the frame that a call makes, with a frame pointer. Returns its return address. */
uint64_t call(struct scene *scene, enum fake_function caller, unsigned int which);
uint64_t run_in(struct scene *scene, enum fake_function function);
void assert_frames(struct scene *scene, const uint64_t *ips, size_t count);

#define ASSERT_FRAMES(scene, ...)                                                                  \
	assert_frames(scene, (uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }) / 8)
#define USER_FRAMES USER_IP, USER_CALLER, USER_MAIN
