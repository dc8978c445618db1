/*
 * unwinder.h - unwinds a program's stack from a copy of it, for a guest's process or the host's.
 *
 * Each step follows the program's own tables, which are .eh_frame and Go's. Where those are missing
 * it reads the function's code, or failing that follows the frame pointer. Those two must lead to
 * an address that comes right after a call. It never guesses at words on the stack, so a stack is
 * either whole or known to be cut.
 */
#pragma once
#include "program/process.h"
#include "program/rule.h"

struct ks_user_frame {
	/*
	 * Where it was interrupted, or its return address. After a call that ends its function,
	 * that address would name the next function, so it is then the call's last byte.
	 */
	uint64_t ip;
	uint64_t sp;	   /* 0 if unknown */
	bool follows_call; /* the call's last byte is the one before @ip */
};

/* A cache of rules, which serves any number of images. Use one from one thread at a time. */
struct ks_unwinder;

struct ks_unwinder *ks_unwinder_new(void);
void ks_unwinder_free(struct ks_unwinder *unwinder);
KS_DEFINE_AUTO(ks_unwinder)

/*
 * Fills @frames, leaf first, and returns their number. The first is that of @registers, whose ip
 * must be known. *@is_whole tells whether the last is the thread's outermost.
 */
size_t ks_unwind(struct ks_unwinder *unwinder, const struct ks_process_view *process,
		 struct ks_registers registers, struct ks_user_frame *frames, size_t room,
		 bool *is_whole);

/* Returns the rule for a frame whose ip lies at @place. It is valid until the next call. */
const struct ks_unwind_rule *ks_unwinder_rule(struct ks_unwinder *unwinder,
					      const struct ks_process_view *process,
					      const struct ks_registers *registers,
					      struct ks_code_place place);

/* Replaces @registers by the caller's, and @place by the caller's. Returns false if it cannot. */
bool ks_unwind_step(const struct ks_process_view *process, const struct ks_unwind_rule *rule,
		    struct ks_registers *registers, struct ks_code_place *place);
