#include "perfdata/read/readahead.h"

#include "base/parallel.h"

/* The reader takes a round's blocks in a burst, so the scanner keeps this many ready. */
#define MAX_READY 4

#define ENTRY_BYTES ((KS_BLOCK_BYTES / 8 + 1) * sizeof(struct ks_entry))

struct ks_readahead {
	struct ks_scanner *scanner;
	bool threaded;
	pthread_t thread;

	pthread_mutex_t lock; /* guards all below */
	pthread_cond_t changed;
	KS_VEC(struct ks_block *) all;
	struct ks_block *spare, *ready, **ready_end;
	size_t ready_count;
	bool finished, stopping;
};

static struct ks_block *get_spare(struct ks_readahead *ahead)
{
	struct ks_block *block = ahead->spare;

	if (block) {
		ahead->spare = block->next;
		return block;
	}
	block = KS_NEW(struct ks_block);
	block->data = ks_realloc(NULL, KS_BLOCK_BYTES, 1);
	block->entries = ks_realloc(NULL, ENTRY_BYTES, 1);
	KS_VEC_PUSH(&ahead->all, block);
	return block;
}

static void free_block(struct ks_block *block)
{
	free(block->data);
	free(block->entries);
	free(block->runs.items);
	free(block->descriptions.items);
	free(block);
}

static void *run_ahead(void *arg)
{
	struct ks_readahead *ahead = arg;

	pthread_mutex_lock(&ahead->lock);
	while (!ahead->finished && !ahead->stopping) {
		if (ahead->ready_count == MAX_READY) {
			pthread_cond_wait(&ahead->changed, &ahead->lock);
			continue;
		}

		struct ks_block *block = get_spare(ahead);

		pthread_mutex_unlock(&ahead->lock);

		int ret = ks_scanner_fill(ahead->scanner, block);

		pthread_mutex_lock(&ahead->lock);
		ahead->finished = ret <= 0;
		if (ret > 0) {
			block->next = NULL;
			*ahead->ready_end = block;
			ahead->ready_end = &block->next;
			ahead->ready_count++;
		}
		pthread_cond_signal(&ahead->changed);
	}
	pthread_mutex_unlock(&ahead->lock);
	return NULL;
}

struct ks_readahead *ks_readahead_new(struct ks_scanner *scanner, bool threaded)
{
	struct ks_readahead *ahead = KS_NEW(struct ks_readahead);

	ahead->scanner = scanner;
	ahead->ready_end = &ahead->ready;
	pthread_mutex_init(&ahead->lock, NULL);
	pthread_cond_init(&ahead->changed, NULL);
	ahead->threaded = threaded && ks_thread_start(&ahead->thread, run_ahead, ahead);
	return ahead;
}

void ks_readahead_free(struct ks_readahead *ahead)
{
	if (!ahead)
		return;
	if (ahead->threaded) {
		pthread_mutex_lock(&ahead->lock);
		ahead->stopping = true;
		pthread_cond_signal(&ahead->changed);
		pthread_mutex_unlock(&ahead->lock);
		pthread_join(ahead->thread, NULL);
	}
	KS_VEC_FOR_EACH(block, &ahead->all)
		free_block(*block);
	free(ahead->all.items);
	pthread_cond_destroy(&ahead->changed);
	pthread_mutex_destroy(&ahead->lock);
	free(ahead);
}

static int fill_now(struct ks_readahead *ahead, struct ks_block **out)
{
	*out = get_spare(ahead);

	int ret = ks_scanner_fill(ahead->scanner, *out);

	if (ret <= 0)
		ks_readahead_give_back(ahead, *out);
	return ret;
}

int ks_readahead_take(struct ks_readahead *ahead, struct ks_block **out)
{
	if (!ahead->threaded)
		return fill_now(ahead, out);

	pthread_mutex_lock(&ahead->lock);
	while (!ahead->ready && !ahead->finished)
		pthread_cond_wait(&ahead->changed, &ahead->lock);
	*out = ahead->ready;
	if (*out) {
		ahead->ready = (*out)->next;
		if (!ahead->ready)
			ahead->ready_end = &ahead->ready;
		ahead->ready_count--;
		pthread_cond_signal(&ahead->changed);
	}
	pthread_mutex_unlock(&ahead->lock);
	return *out != NULL;
}

void ks_readahead_give_back(struct ks_readahead *ahead, struct ks_block *block)
{
	pthread_mutex_lock(&ahead->lock);
	block->next = ahead->spare;
	ahead->spare = block;
	pthread_mutex_unlock(&ahead->lock);
}

void ks_readahead_trim(struct ks_readahead *ahead)
{
	pthread_mutex_lock(&ahead->lock);
	for (struct ks_block *block; (block = ahead->spare);) {
		size_t at = 0;

		while (ahead->all.items[at] != block)
			at++;
		ahead->all.items[at] = ahead->all.items[--ahead->all.len];
		ahead->spare = block->next;
		free_block(block);
	}
	pthread_mutex_unlock(&ahead->lock);
}
