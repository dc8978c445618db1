/* effects.h - what one instruction does to the flow of control and to its function's frame. */
#pragma once
#include "program/abi.h"

enum ks_flow {
	KS_FLOW_STOPS, /* it traps, or is no instruction */
	KS_FLOW_GOES_ON,
	KS_FLOW_CALLS,
	KS_FLOW_JUMPS,
	KS_FLOW_BRANCHES,
	KS_FLOW_RETURNS,	/* or makes a tail call through a slot, which comes to the same */
	KS_FLOW_JUMPS_ANYWHERE, /* it is a switch or a tail call */
};

/* The first two lead to the caller. x86-64's other saved ones help to find a missing sp. */
enum ks_frame_register {
	KS_NO_FRAME_REGISTER,
	KS_FRAME_POINTER,
	KS_LINK_REGISTER,
	KS_SAVED_RBX,
	KS_SAVED_R12,
	KS_FRAME_REGISTERS = KS_SAVED_R12 + 4
};

/* The members describe steps that happen in this order. */
struct ks_effects {
	uint8_t size;
	bool is_padding; /* it mostly lies between functions, or begins one */

	enum { KS_SP_STAYS, KS_SP_FROM_FP, KS_SP_LOST } sp;
	int32_t sp_before;		    /* is added to sp */
	bool sets_fp;			    /* to sp plus @offset */
	bool stores;			    /* @accessed are stored, rather than loaded */
	enum ks_frame_register accessed[2]; /* at sp plus @offset, and in the next word */
	int32_t offset;
	int32_t sp_after;

	enum ks_flow flow;
	int64_t distance; /* of a jump's target, from this instruction */
};

struct ks_effects ks_x86_effects(struct ks_span code);
struct ks_effects ks_arm64_effects(struct ks_span code);
