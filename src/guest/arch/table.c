/* table.c - the list of guest architectures. */
#include <sys/utsname.h>

#include "guest/arch.h"

static const struct ks_guest_arch *const architectures[] = { &ks_guest_x86_64, &ks_guest_arm64 };

const struct ks_guest_arch *ks_guest_arch_of_host(void)
{
	struct utsname host;

	uname(&host);
	for (size_t i = 0; i < KS_ARRAY_LEN(architectures); i++)
		if (!strcmp(architectures[i]->machine, host.machine))
			return architectures[i];
	return NULL;
}
