/* channel.h - a worker's end of the pipes to its server, and what passes through them. */
#pragma once
#include "base/bytes.h"
#include "base/error.h"
#include "base/notes.h"

struct ks_guest_watch;

/* A worker tells its server at least this often that it is alive, unless it is held up. */
#define KS_HEARTBEAT_NS KS_NS_PER_S

/* Both ends are the same program, so structs are sent as they are. */
enum ks_message_kind {
	KS_MESSAGE_HEARTBEAT, /* a struct ks_heartbeat */
	KS_MESSAGE_FAILURE,   /* a struct ks_error; the worker then ends */
	KS_MESSAGE_RENEW,     /* nothing; the worker asks to be replaced */
	KS_MESSAGE_NOTE,      /* its level in one byte, and its text with the NUL */
	KS_MESSAGE_GUESTS,    /* an array of struct ks_guest_report */
	KS_MESSAGE_PROFILE,   /* the serial of its order in 8 bytes, and the profile */
	KS_MESSAGE_DUMP,      /* a struct ks_dump_report */
};

struct ks_message_header {
	uint64_t kind, size;
};

struct ks_heartbeat {
	uint64_t resident_bytes;
	uint64_t lost_events; /* since the last one */
};

struct ks_dump_report {
	char trigger[8]; /* as ks_trigger_name() gives it */
	bool is_lost;
};

enum ks_order_kind { KS_ORDER_STOP, KS_ORDER_PROFILE, KS_ORDER_CANCEL, KS_ORDER_DUMP };

struct ks_worker_order {
	uint64_t kind;
	uint64_t serial, duration_ns; /* of a profile */
};

struct ks_channel {
	int orders_fd; /* readable when there is an order */

	/* The rest belongs to channel.c. */
	int messages_fd;
	uint64_t lost_events, usual_bytes;
};

/* Returns false if no order is waiting. Once the server has hung up, it gives KS_ORDER_STOP. */
bool ks_channel_take_order(struct ks_channel *channel, struct ks_worker_order *out);

/* The functions that send wait for the server, and end the process if that is gone. */
void ks_channel_send(struct ks_channel *channel, enum ks_message_kind kind, const void *data,
		     size_t size);
/* @lost_events is the worker's total. */
void ks_channel_beat(struct ks_channel *channel, uint64_t lost_events);
/* Sends the reports of @guests, and a heartbeat for its recorder. */
void ks_channel_report(struct ks_channel *channel, struct ks_guest_watch *guests);
/* Leaves @notes empty. */
void ks_channel_send_notes(struct ks_channel *channel, struct ks_notes *notes);

/*
 * Asks for a new process if this one has grown far beyond its size at the first call, as guests can
 * make it by starting programs without end. @held_bytes have a limit of their own. Call it only
 * when nothing is under way, since it may not return.
 */
void ks_channel_renew_if_grown(struct ks_channel *channel, uint64_t held_bytes);
