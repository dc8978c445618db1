/* server.h - the routes of `serve`. It answers them from the meters, which it keeps running. */
#pragma once
#include "live/live.h"
#include "live/record_plan.h"
#include "serve/channel.h"

struct ks_server_options {
	int listener; /* from ks_address_listen(); it stays the caller's */
	bool no_vcpu_time, no_kprobes, no_profiles;
	const struct ks_record_plan *profiles; /* how to take one, and whether guests are read */
	struct ks_notes *profile_notes;	       /* gets each profile's notes; may be NULL */
	struct ks_notes *log;		       /* gets a warning for each failure of a worker */

	/* If set, this is the flight recorder, which runs in a worker. */
	int (*fly)(const void *context, struct ks_channel *channel, struct ks_error *err);
	const void *flight_context;
};

struct ks_server;

/* Adds the server's meters to @live. @live and @options must outlive *out. */
KS_MUST_CHECK int ks_server_open(struct ks_live *live, const struct ks_server_options *options,
				 struct ks_server **out, struct ks_error *err);
void ks_server_free(struct ks_server *server);
KS_DEFINE_AUTO(ks_server)

/*
 * Takes the place of ks_live_wait() and ks_live_work(): it waits for clients too, and does what is
 * due. It fails only if a meter does.
 */
KS_MUST_CHECK int ks_server_turn(struct ks_server *server, struct ks_error *err);

/* Asks the flight recorder for a dump. Returns false if none is running. */
bool ks_server_request_dump(struct ks_server *server);
