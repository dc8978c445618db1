#include "program/abi.h"

const struct ks_abi *ks_abi_of_machine(uint16_t machine)
{
	static const struct ks_abi *const abis[] = { &ks_abi_x86_64, &ks_abi_arm64 };

	for (size_t i = 0; i < KS_ARRAY_LEN(abis); i++)
		if (abis[i]->machine == machine)
			return abis[i];
	return NULL;
}
