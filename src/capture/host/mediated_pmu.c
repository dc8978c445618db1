#include "capture/host/mediated_pmu.h"

#include "base/file.h"
#include "base/text.h"

static bool is_enabled_in(const char *module)
{
	KS_AUTO_FREE char *value =
		ks_read_text("/sys/module/%s/parameters/enable_mediated_pmu", module);

	return !ks_text_compare(value, "Y");
}

bool ks_kvm_mediates_pmu(void)
{
	return is_enabled_in("kvm_intel") || is_enabled_in("kvm_amd");
}
