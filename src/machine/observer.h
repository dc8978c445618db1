/*
 * observer.h - how an analysis gets a session's events. The interface is the same for a recording
 * and for a live stream; see ks_session_observe().
 */
#pragma once

struct ks_event;
struct ks_sweep;

struct ks_observer {
	/* Gets every event in time order, after the machines have applied it. */
	void (*on_event)(void *context, const struct ks_event *ev);

	/*
	 * A live session frees the threads and VMs that have ended. This marks, with
	 * ks_sweep_keep_*(), those that the observer still points to. NULL if it points to none.
	 */
	void (*on_sweep)(void *context, struct ks_sweep *sweep);

	void *context;

	/*
	 * An optional fast path: reads the session to its end, with no call for each event. It
	 * replaces @on_event when this is the only observer of a recording.
	 */
	void (*read_all)(void *context);
};
