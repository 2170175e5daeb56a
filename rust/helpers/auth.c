// SPDX-License-Identifier: GPL-2.0

#include <crypto/utils.h>
#include <linux/nvme-auth.h>
#include <linux/random.h>

int ext_crypto_memneq(const void *a, const void *b, size_t size)
{
	return crypto_memneq(a, b, size);
}

void ext_crypto_free_kpp(struct crypto_kpp *tfm)
{
	crypto_free_kpp(tfm);
}

unsigned int ext_crypto_kpp_maxsize(struct crypto_kpp *tfm)
{
	return crypto_kpp_maxsize(tfm);
}

int ext_get_random_bytes_wait(void *buf, size_t size)
{
	return get_random_bytes_wait(buf, size);
}
