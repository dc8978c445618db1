/* vm_news.h - the uevents that KVM sends when a VM is created or destroyed. */
#pragma once
#include "base/compiler.h"

enum ks_vm_change { KS_VM_NO_NEWS, KS_VM_CREATED, KS_VM_DESTROYED, KS_VM_NEWS_LOST };

struct ks_vm_news;

/* NULL where they would not reach us, or would name pids that are not ours. */
struct ks_vm_news *ks_vm_news_open(void);
void ks_vm_news_free(struct ks_vm_news *news);

int ks_vm_news_fd(const struct ks_vm_news *news);

/* Does not wait. *tid is the thread that created the VM. */
enum ks_vm_change ks_vm_news_next(struct ks_vm_news *news, int32_t *tid);
