#include "perfdata/write/writebehind.h"

#include "base/parallel.h"

/* A batch is larger than the writer's buffer, so the writer does not copy it. */
#define BATCH_BYTES ((size_t)512 << 10)
#define BATCHES 8

struct ks_batches {
	struct ks_writer *writer;
	uint8_t *memory;
	uint64_t size; /* of the output, up to the batch being filled */
	bool threaded;
	pthread_t thread;

	pthread_mutex_t lock; /* guards all below */
	pthread_cond_t changed;
	uint64_t filled, written; /* batches so far */
	bool stopping;
	struct ks_error failure;
};

static uint8_t *batch_at(const struct ks_batches *batches, uint64_t number)
{
	return batches->memory + number % BATCHES * BATCH_BYTES;
}

static void *write_batches(void *arg)
{
	struct ks_batches *batches = arg;

	pthread_mutex_lock(&batches->lock);
	while (!batches->stopping && !batches->failure.code) {
		if (batches->written == batches->filled) {
			pthread_cond_wait(&batches->changed, &batches->lock);
			continue;
		}

		const uint8_t *batch = batch_at(batches, batches->written);
		struct ks_error err;

		pthread_mutex_unlock(&batches->lock);

		int ret = ks_writer_put(batches->writer, batch, BATCH_BYTES, &err);

		pthread_mutex_lock(&batches->lock);
		if (ret)
			batches->failure = err;
		batches->written++;
		pthread_cond_signal(&batches->changed);
	}
	pthread_mutex_unlock(&batches->lock);
	return NULL;
}

static void begin_batch(struct ks_writebehind *behind)
{
	behind->next = batch_at(behind->batches, behind->batches->filled);
	behind->end = behind->next + BATCH_BYTES;
}

static struct ks_span filled_so_far(const struct ks_writebehind *behind)
{
	const uint8_t *start = behind->end - BATCH_BYTES;

	return (struct ks_span){ start, (size_t)(behind->next - start) };
}

void ks_writebehind_init(struct ks_writebehind *behind, struct ks_writer *writer)
{
	struct ks_batches *batches = KS_NEW(struct ks_batches);

	batches->writer = writer;
	batches->memory = ks_realloc(NULL, BATCHES, BATCH_BYTES);
	batches->size = ks_writer_size(writer);
	pthread_mutex_init(&batches->lock, NULL);
	pthread_cond_init(&batches->changed, NULL);
	batches->threaded =
		ks_thread_count() > 1 && ks_thread_start(&batches->thread, write_batches, batches);
	behind->batches = batches;
	begin_batch(behind);
}

void ks_writebehind_fini(struct ks_writebehind *behind)
{
	struct ks_batches *batches = behind->batches;

	if (!batches)
		return;
	if (batches->threaded) {
		pthread_mutex_lock(&batches->lock);
		batches->stopping = true;
		pthread_cond_signal(&batches->changed);
		pthread_mutex_unlock(&batches->lock);
		pthread_join(batches->thread, NULL);
	}
	pthread_cond_destroy(&batches->changed);
	pthread_mutex_destroy(&batches->lock);
	free(batches->memory);
	free(batches);
}

/* Adds @more batches to the queue, then waits until it has no more than @most. */
static int queue(struct ks_batches *batches, size_t more, size_t most, struct ks_error *err)
{
	pthread_mutex_lock(&batches->lock);
	batches->filled += more;
	pthread_cond_signal(&batches->changed);
	while (batches->filled - batches->written > most && !batches->failure.code)
		pthread_cond_wait(&batches->changed, &batches->lock);

	int ret = batches->failure.code;

	if (ret)
		*err = batches->failure;
	pthread_mutex_unlock(&batches->lock);
	return ret;
}

int ks_writebehind_drain(struct ks_writebehind *behind, struct ks_error *err)
{
	struct ks_batches *batches = behind->batches;
	struct ks_span rest = filled_so_far(behind);

	KS_TRY(queue(batches, 0, 0, err));
	batches->size += rest.len;
	begin_batch(behind);
	KS_TRY(ks_writer_put(batches->writer, rest.data, rest.len, err));
	return ks_writer_flush(batches->writer, err);
}

static int hand_over(struct ks_writebehind *behind, struct ks_error *err)
{
	if (!behind->batches->threaded)
		return ks_writebehind_drain(behind, err);
	KS_TRY(queue(behind->batches, 1, BATCHES - 1, err));
	behind->batches->size += BATCH_BYTES;
	begin_batch(behind);
	return 0;
}

int ks_writebehind_put_slowly(struct ks_writebehind *behind, struct ks_span bytes,
			      struct ks_error *err)
{
	for (size_t done = 0; done < bytes.len;) {
		if (behind->next == behind->end)
			KS_TRY(hand_over(behind, err));

		size_t size = KS_MIN(bytes.len - done, (size_t)(behind->end - behind->next));

		behind->next = mempcpy(behind->next, bytes.data + done, size);
		done += size;
	}
	return 0;
}

uint64_t ks_writebehind_size(const struct ks_writebehind *behind)
{
	return behind->batches->size + filled_so_far(behind).len;
}
