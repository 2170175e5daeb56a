// SPDX-License-Identifier: GPL-2.0

#include <linux/hwmon.h>

/* A chip of temperature channels. Rust cannot give a C enum the type that kCFI expects. */
struct ext_hwmon {
	umode_t (*mode)(const struct ext_hwmon *chip, u32 attr, int channel);
	int (*read)(const struct ext_hwmon *chip, u32 attr, int channel, long *value);
	int (*write)(const struct ext_hwmon *chip, u32 attr, int channel, long value);
	const char *(*label)(int channel);
};

static umode_t ext_hwmon_is_visible(const void *data, enum hwmon_sensor_types type, u32 attr,
				    int channel)
{
	const struct ext_hwmon *chip = data;

	return attr == hwmon_temp_label ? chip->mode(chip, hwmon_temp_input, channel) & 0444 :
					  chip->mode(chip, attr, channel);
}

static int ext_hwmon_read(struct device *dev, enum hwmon_sensor_types type, u32 attr, int channel,
			  long *value)
{
	const struct ext_hwmon *chip = dev_get_drvdata(dev);

	return chip->read(chip, attr, channel, value);
}

static int ext_hwmon_read_label(struct device *dev, enum hwmon_sensor_types type, u32 attr,
				int channel, const char **label)
{
	const struct ext_hwmon *chip = dev_get_drvdata(dev);

	*label = chip->label(channel);
	return 0;
}

static int ext_hwmon_write(struct device *dev, enum hwmon_sensor_types type, u32 attr, int channel,
			   long value)
{
	const struct ext_hwmon *chip = dev_get_drvdata(dev);

	return chip->write(chip, attr, channel, value);
}

#define EXT_HWMON_CHANNELS 9

struct device *ext_hwmon_register(struct device *parent, const char *name, struct ext_hwmon *chip)
{
	static const struct hwmon_ops ops = {
		.is_visible = ext_hwmon_is_visible,
		.read = ext_hwmon_read,
		.read_string = ext_hwmon_read_label,
		.write = ext_hwmon_write,
	};
	static const u32 config[EXT_HWMON_CHANNELS + 1] = {
		[0 ... EXT_HWMON_CHANNELS - 1] = HWMON_T_INPUT | HWMON_T_LABEL | HWMON_T_MIN |
						 HWMON_T_MAX | HWMON_T_CRIT | HWMON_T_ALARM,
	};
	static const struct hwmon_channel_info temperatures = { hwmon_temp, config };
	static const struct hwmon_channel_info *const channels[] = { &temperatures, NULL };
	static const struct hwmon_chip_info info = { &ops, channels };

	if (!IS_ENABLED(CONFIG_HWMON))
		return ERR_PTR(-EOPNOTSUPP);
	return hwmon_device_register_with_info(parent, name, chip, &info, NULL);
}

void ext_hwmon_unregister(struct device *device)
{
	if (IS_ENABLED(CONFIG_HWMON))
		hwmon_device_unregister(device);
}
