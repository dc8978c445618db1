#include "capture/vms/vm_news.h"

#include <unistd.h>

#include "base/text.h"
#include "capture/host/process.h"
#include "capture/host/uevents.h"

struct ks_vm_news {
	int fd;
	struct ks_uevent event;
};

struct ks_vm_news *ks_vm_news_open(void)
{
	int fd = ks_sees_host_pids() ? ks_uevents_open() : -1;

	if (fd < 0)
		return NULL;

	struct ks_vm_news *news = KS_NEW(struct ks_vm_news);

	news->fd = fd;
	return news;
}

void ks_vm_news_free(struct ks_vm_news *news)
{
	if (news)
		close(news->fd);
	free(news);
}

int ks_vm_news_fd(const struct ks_vm_news *news)
{
	return news->fd;
}

static enum ks_vm_change parse(const struct ks_uevent *event, int32_t *tid)
{
	const char *what = ks_uevent_value(event, "EVENT="), *pid = ks_uevent_value(event, "PID=");

	if (!ks_ends_with(event->text, "/misc/kvm") || !what || !pid || !ks_parse_s32(pid, tid))
		return KS_VM_NO_NEWS;
	if (!strcmp(what, "create"))
		return KS_VM_CREATED;
	return !strcmp(what, "destroy") ? KS_VM_DESTROYED : KS_VM_NO_NEWS;
}

enum ks_vm_change ks_vm_news_next(struct ks_vm_news *news, int32_t *tid)
{
	enum ks_vm_change change = KS_VM_NO_NEWS;

	*tid = -1;
	for (int got; !change && (got = ks_uevents_next(news->fd, &news->event));)
		change = got < 0 ? KS_VM_NEWS_LOST : parse(&news->event, tid);
	return change;
}
