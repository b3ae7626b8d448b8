/* Raw data may start with any bytes, and among millions of frames some will start with a given two
 * or four. So a magic string counts by itself only if it is long. After a short one, the structure
 * that the format puts behind it must be sound too. */
#include "client/cli/formats/foreign.h"

#include <ctype.h>
#include <string.h>

enum byte_order { LITTLE, BIG };

/* False if the bytes are not all in the file. */
static bool bytes_at(const struct file_facts *file, uint64_t offset, void *to, size_t size)
{
    if (offset > file->size || size > file->size - offset)
        return false;
    if (offset + size > FORMAT_LEAD)
        return file->read(file->source, to, offset, size);
    memcpy(to, file->lead + offset, size);
    return true;
}

/* An unsigned number of up to 8 bytes, or 0 past the end of the file. */
static uint64_t number_at(const struct file_facts *file, uint64_t offset, size_t size,
                          enum byte_order order)
{
    unsigned char bytes[sizeof(uint64_t)];
    if (!bytes_at(file, offset, bytes, size))
        return 0;
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[order == BIG ? i : size - 1 - i];
    return number;
}

/* A magic string and its size. In it, '?' stands for any byte. */
#define MAGIC(text) (text), sizeof(text) - 1

static bool magic_at(const struct file_facts *file, uint64_t offset, const char *magic, size_t size)
{
    char found[32];
    if (size > sizeof found || !bytes_at(file, offset, found, size))
        return false;
    for (size_t i = 0; i < size; i++)
        if (magic[i] != '?' && magic[i] != found[i])
            return false;
    return true;
}

/* A block of the user's own may come first, whose size is a power of two from 512. */
static bool is_hdf5(const struct file_facts *file)
{
    for (uint64_t at = 0; at < file->size; at = MAX(2 * at, 512))
        if (magic_at(file, at, MAGIC("\x89HDF\r\n\x1a\n")))
            return true;
    return false;
}

/* The first member has a known version, a known method and a name. */
static bool is_zip(const struct file_facts *file)
{
    enum { VERSION_AT = 4, METHOD_AT = 8, NAME_LENGTH_AT = 26, NAME_AT = 30, LAST_VERSION = 63 };
    static const unsigned char methods[] = {0, 8, 9, 12, 14, 93, 95, 98, 99};
    uint64_t method = number_at(file, METHOD_AT, 2, LITTLE);
    uint64_t length = number_at(file, NAME_LENGTH_AT, 2, LITTLE);
    if (file->lead[VERSION_AT] > LAST_VERSION || method > UINT8_MAX ||
        !memchr(methods, (int)method, sizeof methods) || length == 0 ||
        length > FORMAT_LEAD - NAME_AT)
        return false;
    for (size_t i = 0; i < length; i++)
        if (file->lead[NAME_AT + i] < ' ')
            return false;
    return true;
}

/* The first directory gives the image's width, as one integer. */
static bool is_tiff(const struct file_facts *file)
{
    enum { BIG_TIFF = 43, IMAGE_WIDTH = 256, SHORT = 3, LONG = 4, LONG8 = 16, ENTRIES_TRIED = 32 };
    const enum byte_order order = file->lead[0] == 'M' ? BIG : LITTLE;
    const bool big_tiff = number_at(file, 2, 2, order) == BIG_TIFF;
    const size_t word = big_tiff ? 8 : 4, count_size = big_tiff ? 8 : 2;
    uint64_t directory = number_at(file, word, word, order);
    uint64_t entries = number_at(file, directory, count_size, order);
    for (uint64_t i = 0; i < MIN(entries, ENTRIES_TRIED); i++) {
        uint64_t entry = directory + count_size + i * (4 + 2 * word);
        uint64_t type = number_at(file, entry + 2, 2, order);
        if (number_at(file, entry, 2, order) == IMAGE_WIDTH &&
            (type == SHORT || type == LONG || type == LONG8) &&
            number_at(file, entry + 4, word, order) == 1)
            return true;
    }
    return false;
}

/* The header starts with three lengths and a mode. Two of three more signs must hold: the stamp
 * "MAP", which old files lack, the order of the axes, and a size that is just what the header
 * implies. */
static bool is_mrc_in(const struct file_facts *file, enum byte_order order)
{
    enum { MODE_AT = 12, AXES_AT = 64, EXTENSION_AT = 92, STAMP_AT = 208, HEADER_SIZE = 1024 };
    enum { MAX_LENGTH = 1 << 20, MIN_UNSTAMPED_WIDTH = 16 };
    static const unsigned char mode_bits[] = {8,        16,        32,        32,       64,
                                              [6] = 16, [12] = 16, [16] = 24, [101] = 4};
    uint64_t mode = number_at(file, MODE_AT, 4, order), count = 1, axes = 0;
    if (file->size < HEADER_SIZE || mode >= COUNT_OF(mode_bits) || !mode_bits[mode])
        return false;
    for (unsigned i = 0; i < 3; i++) {
        uint64_t length = number_at(file, 4 * i, 4, order);
        if (length == 0 || length > MAX_LENGTH)
            return false;
        count *= length;
        axes |= 1U << MIN(number_at(file, AXES_AT + 4 * i, 4, order), 4);
    }
    uint64_t size =
        HEADER_SIZE + number_at(file, EXTENSION_AT, 4, order) + count * (mode_bits[mode] / 8);
    bool sized = size == file->size && number_at(file, 0, 4, order) >= MIN_UNSTAMPED_WIDTH;
    bool has_axes = axes == (1 << 1 | 1 << 2 | 1 << 3); /* 1, 2 and 3 in any order */
    bool stamped = magic_at(file, STAMP_AT, MAGIC("MAP"));
    return stamped + has_axes + sized >= 2;
}

static bool is_mrc(const struct file_facts *file)
{
    return is_mrc_in(file, LITTLE) || is_mrc_in(file, BIG);
}

/* For a file whose header could not be parsed. */
static bool is_safetensors(const struct file_facts *file)
{
    static const char *const keys[] = {"\"__metadata__\"", "\"data_offsets\""};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (memmem(file->lead, FORMAT_LEAD, keys[i], strlen(keys[i])))
            return true;
    return false;
}

/* It has a version, and a first key that starts with a word. */
static bool is_gguf(const struct file_facts *file)
{
    enum { VERSION_AT = 4, KEY_AT = 32 };
    return file->lead[VERSION_AT] != 0 && islower(file->lead[KEY_AT]);
}

/* The header starts with its own size. */
static bool is_nifti(const struct file_facts *file)
{
    return number_at(file, 0, 4, LITTLE) == 348 || number_at(file, 0, 4, BIG) == 348;
}

/* The first frame fits the file, which ends with the opcode STOP. */
static bool is_framed_pickle(const struct file_facts *file)
{
    return (file->lead[1] == 4 || file->lead[1] == 5) &&
           number_at(file, 3, 8, LITTLE) < file->size &&
           number_at(file, file->size - 1, 1, LITTLE) == '.';
}

static bool is_parquet(const struct file_facts *file)
{
    return file->size > 12 && number_at(file, file->size - 8, 4, LITTLE) < file->size &&
           magic_at(file, file->size - 4, MAGIC("PAR1"));
}

/* Whether a block of RFC 1951 starts at `at`. */
static bool is_deflate(const struct file_facts *file, uint64_t at)
{
    enum { STORED, FIXED, DYNAMIC, MAX_CODE_BITS = 7 };
    uint64_t head = number_at(file, at, 3, LITTLE);
    switch (head >> 1 & 3) {
    case STORED: /* a length and its complement */
        return (number_at(file, at + 1, 2, LITTLE) ^ number_at(file, at + 3, 2, LITTLE)) == 0xffff;
    case FIXED: /* has nothing to check, and is chosen for a last block of a few bytes */
        return (head & 1) && file->size < FORMAT_LEAD;
    case DYNAMIC: { /* from bit 17, the 3-bit lengths of a prefix code, which must be complete */
        uint64_t lengths = number_at(file, at + 2, 8, LITTLE) >> 1, share = 0;
        for (uint64_t left = 4 + (head >> 13 & 15); left > 0; left--, lengths >>= 3)
            share += lengths & 7 ? 1U << (MAX_CODE_BITS - (lengths & 7)) : 0;
        return share == 1U << MAX_CODE_BITS;
    }
    default:
        return false;
    }
}

/* The header of RFC 1952, with its optional fields, and then compressed data. */
static bool is_gzip(const struct file_facts *file)
{
    enum { FLAGS_AT = 3, LEVEL_AT = 8, FIELDS_AT = 10 };
    enum { CRC = 2, EXTRA = 4, NAME = 8, COMMENT = 16, RESERVED = 0xe0, LEVELS = 2 | 4 };
    const unsigned flags = file->lead[FLAGS_AT];
    if (flags & RESERVED || file->lead[LEVEL_AT] & ~LEVELS)
        return false;
    uint64_t at = FIELDS_AT + (flags & EXTRA ? 2 + number_at(file, FIELDS_AT, 2, LITTLE) : 0);
    for (unsigned text = NAME; text <= COMMENT; text <<= 1)
        if (flags & text && at < FORMAT_LEAD)
            at += strnlen((const char *)file->lead + at, FORMAT_LEAD - at) + 1;
    return is_deflate(file, at + (flags & CRC ? 2 : 0));
}

/* The blocks of a frame of RFC 8878 lead to the end of the file, or to the next frame. */
static bool is_zstd(const struct file_facts *file)
{
    enum { CHECKSUM = 4, ONE_SEGMENT = 32, REPEATED = 1, RESERVED = 3, MAX_BLOCK = 128 * KIB };
    const unsigned flags = file->lead[4];
    uint64_t at = 5 + (1U << (flags & 3)) / 2; /* past the dictionary's number */
    at += flags >> 6 ? (1U << (flags >> 6)) + !(flags & ONE_SEGMENT) : 1; /* window and size */
    for (bool last = false; !last;) {
        uint64_t head = number_at(file, at, 3, LITTLE), type = head >> 1 & 3, size = head >> 3;
        if (head == 0 || type == RESERVED || size > MAX_BLOCK)
            return false;
        last = head & 1;
        at += 3 + (type == REPEATED ? 1 : size);
    }
    at += flags & CHECKSUM ? 4 : 0;
    return at == file->size || number_at(file, at, 4, LITTLE) == number_at(file, 0, 4, LITTLE);
}

static const struct signature {
    const char *what;
    uint64_t offset;
    const char *magic;
    size_t size;
    bool (*confirms)(const struct file_facts *file); /* or NULL: the magic string is enough */
} signatures[] = {
    /* Checkpoints, and what a failed download leaves in their place. */
    {"a zip archive, such as an .npz file or a PyTorch checkpoint", 0, MAGIC("PK\3\4"), is_zip},
    {"a PyTorch checkpoint", 0, MAGIC("\x80?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"),
     nullptr},
    {"a Python pickle", 0, MAGIC("\x80?\x95????\0\0\0\0"), is_framed_pickle},
    {"a Python pickle", 0, MAGIC("\x80?cnumpy"), nullptr},
    {"a damaged .safetensors file", 4, MAGIC("\0\0\0\0"), is_safetensors},
    {"a GGUF file", 0, MAGIC("GGUF?\0\0\0????\0\0\0\0????\0\0\0\0"), is_gguf},
    {"a Git LFS pointer, whose data `git lfs pull` fetches", 0, MAGIC("version https://"), nullptr},
    {"a git-annex pointer, whose data `git annex get` fetches", 0, MAGIC("/annex/objects/"),
     nullptr},
    {"a web page", 0, MAGIC("<!DOCTYPE html"), nullptr},
    {"a web page", 0, MAGIC("<!doctype html"), nullptr},

    /* Arrays and images. */
    {"a MATLAB file", 0, MAGIC("MATLAB ?.? MAT-file"), nullptr},
    {"an HDF5 file", 0, MAGIC(""), is_hdf5},
    {"a NetCDF file", 0, MAGIC("CDF?????\0\0\0\x0a\0\0\0"), nullptr},
    {"a FITS file", 0, MAGIC("SIMPLE  = "), nullptr},
    {"an ASDF file", 0, MAGIC("#ASDF 1."), nullptr},
    {"a TIFF file", 0, MAGIC("II*\0"), is_tiff},
    {"a TIFF file", 0, MAGIC("MM\0*"), is_tiff},
    {"a TIFF file", 0, MAGIC("II+\0"), is_tiff},
    {"a TIFF file", 0, MAGIC("MM\0+"), is_tiff},
    {"an MRC file", 0, MAGIC(""), is_mrc},
    {"a CBF file", 0, MAGIC("###CBF: "), nullptr},
    {"an EDF file", 0, MAGIC("{\nEDF_DataBlockID"), nullptr},
    {"an EDF file", 0, MAGIC("{\nHeaderID"), nullptr},
    {"an SMV file", 0, MAGIC("{\nHEADER_BYTES"), nullptr},
    {"a DICOM file", 128, MAGIC("DICM\2\0\0\0UL"), nullptr},
    {"a DICOM file", 128, MAGIC("DICM\2\0\1\0OB"), nullptr},
    {"a NIfTI file", 344, MAGIC("n+1\0"), is_nifti},
    {"a NIfTI file", 4, MAGIC("n+2\0\r\n\x1a\n"), nullptr},
    {"an NRRD file", 0, MAGIC("NRRD000"), nullptr},
    {"a PNG file", 0, MAGIC("\x89PNG\r\n\x1a\n"), nullptr},
    {"a JPEG file", 0, MAGIC("\xff\xd8\xff\xe0??JFIF\0"), nullptr},
    {"a JPEG file", 0, MAGIC("\xff\xd8\xff\xe1??Exif\0"), nullptr},
    {"a WAV file", 0, MAGIC("RIFF????WAVE"), nullptr},
    {"an Arrow file", 0, MAGIC("ARROW1\0\0"), nullptr},
    {"a Parquet file", 0, MAGIC("PAR1"), is_parquet},

    /* Archives. */
    {"a tar archive", 257,
     MAGIC("ustar\0"
           "00"),
     nullptr},
    {"a tar archive", 257, MAGIC("ustar  \0"), nullptr},
    {"a 7z archive", 0, MAGIC("7z\xbc\xaf\x27\x1c\0"), nullptr},
    {"compressed with gzip", 0, MAGIC("\x1f\x8b\x08"), is_gzip},
    {"compressed with bzip2", 0, MAGIC("BZh?1AY&SY"), nullptr},
    {"compressed with xz", 0,
     MAGIC("\xfd"
           "7zXZ\0\0"),
     nullptr},
    {"compressed with zstd", 0, MAGIC("\x28\xb5\x2f\xfd"), is_zstd},
};

const char *foreign_signature(const struct file_facts *file)
{
    for (const struct signature *row = signatures; row < signatures + COUNT_OF(signatures); row++)
        if (magic_at(file, row->offset, row->magic, row->size) &&
            (!row->confirms || row->confirms(file)))
            return row->what;
    return nullptr;
}

bool foreign_name(const char *path)
{
    static const char *const endings[] = {
        ".npz", ".gz",   ".zip",  ".xz",   ".zst",  ".bz2", ".lz4", ".tar",  ".pt",  ".pth",
        ".pkl", ".ckpt", ".onnx", ".gguf", ".csv",  ".tsv", ".txt", ".json", ".h5",  ".hdf5",
        ".hdf", ".nxs",  ".mat",  ".fits", ".fit",  ".fts", ".mrc", ".mrcs", ".nii", ".dcm",
        ".tif", ".tiff", ".png",  ".jpg",  ".jpeg", ".bmp", ".pgm", ".wav"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (name_has_ending(path, endings[i]))
            return true;
    return false;
}
