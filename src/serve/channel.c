#include "serve/channel.h"

#include "base/file.h"
#include "capture/host/memory_counters.h"
#include "live/guest_watch.h"

/* A worker may grow by half, and in any case by this much. */
#define MIN_GROWTH_BYTES (UINT64_C(128) << 20)

bool ks_channel_take_order(struct ks_channel *channel, struct ks_worker_order *out)
{
	/* A pipe takes a write of this size whole or not at all. */
	ssize_t size = read(channel->orders_fd, out, sizeof(*out));

	if (!size)
		*out = (struct ks_worker_order){ .kind = KS_ORDER_STOP };
	return size >= 0;
}

void ks_channel_send(struct ks_channel *channel, enum ks_message_kind kind, const void *data,
		     size_t size)
{
	const struct ks_message_header header = { kind, size };

	if (ks_write_all(channel->messages_fd, &header, sizeof(header)) ||
	    ks_write_all(channel->messages_fd, data, size))
		_exit(1);
}

static struct ks_vm_memory_chunk own_sizes(void)
{
	struct ks_vm_memory_chunk sizes = { .pid = getpid() };

	ks_read_memory_sizes(&sizes);
	return sizes;
}

void ks_channel_beat(struct ks_channel *channel, uint64_t lost_events)
{
	struct ks_vm_memory_chunk sizes = own_sizes();
	const struct ks_heartbeat beat = {
		sizes.anonymous_bytes + sizes.shared_bytes + sizes.file_bytes,
		lost_events - KS_MIN(lost_events, channel->lost_events),
	};

	channel->lost_events += beat.lost_events;
	ks_channel_send(channel, KS_MESSAGE_HEARTBEAT, &beat, sizeof(beat));
}

void ks_channel_report(struct ks_channel *channel, struct ks_guest_watch *guests)
{
	const struct ks_session *session = ks_stream_session(ks_recorder_stream(guests->recorder));
	const struct ks_guest_reports *reports = ks_guest_watch_take(guests);

	if (reports->len)
		ks_channel_send(channel, KS_MESSAGE_GUESTS, reports->items,
				reports->len * sizeof(*reports->items));
	ks_channel_beat(channel, ks_recording_stats(session->recording)->lost_events);
}

void ks_channel_send_notes(struct ks_channel *channel, struct ks_notes *notes)
{
	KS_SCOPED(ks_buf) message = { 0 };

	KS_VEC_FOR_EACH(note, &notes->list) {
		message.len = 0;
		ks_buf_u8(&message, (uint8_t)note->level);
		ks_buf_string(&message, note->text);
		ks_channel_send(channel, KS_MESSAGE_NOTE, message.items, message.len);
	}
	ks_notes_fini(notes);
}

void ks_channel_renew_if_grown(struct ks_channel *channel, uint64_t held_bytes)
{
	struct ks_vm_memory_chunk sizes = own_sizes();
	uint64_t bytes = sizes.anonymous_bytes + sizes.swapped_bytes;

	bytes -= KS_MIN(bytes, held_bytes);
	channel->usual_bytes = channel->usual_bytes ?: bytes;
	if (bytes <= channel->usual_bytes + KS_MAX(channel->usual_bytes / 2, MIN_GROWTH_BYTES))
		return;
	ks_channel_send(channel, KS_MESSAGE_RENEW, "", 0);
	_exit(0);
}
