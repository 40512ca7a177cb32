"""How large a cohort may be. Each limit lies well above real use and is checked before the work starts."""

MAX_ROWS = 5_000_000  # ImageNet has 1.3 million
MAX_CLASSES = 25_000  # ImageNet-21k has 21,841
MAX_TABLE_BYTES = 200 * 2**20
MAX_TABLE_CELLS = 20_000_000
MAX_ARCHIVE_BYTES = 64 * 2**30  # the largest MedMNIST set unpacks to 15 GiB
MAX_PIECE_BYTES = 256 * 2**20  # what must be held in memory whole; CIFAR-100's training file has 148 MiB
MAX_PIXELS = 64_000_000
