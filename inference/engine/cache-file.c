#include "inference/engine/cache-file.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>

#include "common/array.h"
#include "common/random.h"
#include "common/version.h"

#define MAGIC "berth-kv"
/* The list of records is searched from end to end, so it is kept short. */
#define RECORDS_MAX 32768

struct file_header {
    char magic[8];
    uint64_t version, identity;
};

/* One part of a sequence follows it. A slot is written after its sequence's pages, and so shows
 * that they are all there. It is empty if the model has no recurrent state. */
struct record_header {
    uint64_t key;      /* the hash of the sequence's first n_tokens */
    uint64_t checksum; /* of the part */
    uint32_t store, n_tokens;
};

struct record {
    struct record_header header;
    uint64_t offset_bytes; /* of the part */
};

struct cache_file {
    int fd;
    const struct cache *cache;
    uint64_t identity, limit_bytes, size_bytes;
    uint64_t part_bytes[STORE_SLOTS + 1];
    struct record *records;
    size_t n_records;
};

/* Four independent lanes let this keep up with a copy from the GPU. */
static uint64_t hash_bytes(uint64_t seed, const void *data, size_t size) {
    uint64_t lanes[4] = {seed, seed + 1, seed + 2, seed + 3}, hash = size;

    for (size_t at = 0; at < size; at += sizeof(lanes)) {
        uint64_t words[4] = {0};

        if (size - at >= sizeof(words))
            memcpy(words, (const char *)data + at, sizeof(words));
        else
            memcpy(words, (const char *)data + at, size - at);
        for (size_t i = 0; i < 4; i++) {
            lanes[i] ^= words[i];
            lanes[i] = random_next(&lanes[i]);
        }
    }
    for (size_t i = 0; i < 4; i++) {
        hash ^= lanes[i];
        hash = random_next(&hash);
    }
    return hash;
}

/* Goes through a text page by page. */
struct page_walk {
    const int32_t *tokens;
    size_t n_tokens;
    size_t end;   /* of the page in hand */
    uint64_t key; /* of the tokens up to there */
};

static struct page_walk walk_start(const struct cache_file *file, const int32_t *tokens, size_t n) {
    return (struct page_walk){tokens, n, .key = file->identity};
}

static bool walk_next(struct page_walk *walk) {
    size_t n = MIN(walk->n_tokens - walk->end, PAGE_TOKENS);

    if (n > 0)
        walk->key = hash_bytes(walk->key, walk->tokens + walk->end, n * sizeof(int32_t));
    walk->end += n;
    return n > 0;
}

static const struct record *find_record(const struct cache_file *file, enum store store,
                                        const struct page_walk *walk) {
    for (size_t i = 0; i < file->n_records; i++) {
        const struct record_header *header = &file->records[i].header;

        if (header->key == walk->key && header->store == store && header->n_tokens == walk->end)
            return &file->records[i];
    }
    return NULL;
}

/* Whether a sequence needs a part of the store at this step of the walk. */
static bool needs_part(const struct cache_file *file, enum store store,
                       const struct page_walk *walk) {
    if (store == STORE_SLOTS)
        return walk->end == walk->n_tokens && !cache_rewinds_freely(file->cache);
    return (walk->end - 1) / PAGE_TOKENS >= cache_first_page(file->cache, store, walk->n_tokens);
}

static void *allocate_part(const struct cache_file *file) {
    return malloc(MAX(MAX(file->part_bytes[STORE_PAGES], file->part_bytes[STORE_WINDOW_PAGES]),
                      MAX(file->part_bytes[STORE_SLOTS], 1)));
}

static int make_empty(struct cache_file *file) {
    file->n_records = file->size_bytes = 0;
    return ftruncate(file->fd, 0) < 0 ? negative_errno() : 0;
}

static struct file_header header_of(const struct cache_file *file) {
    struct file_header header = {.version = CACHE_FILE_VERSION, .identity = file->identity};

    memcpy(header.magic, MAGIC, sizeof(header.magic));
    return header;
}

static int add_record(struct cache_file *file, struct record_header header) {
    const struct record record = {header, file->size_bytes + sizeof(header)};

    if (ARRAY_APPEND(file->records, file->n_records, record) < 0)
        return -ENOMEM;
    file->size_bytes = record.offset_bytes + file->part_bytes[header.store];
    return 0;
}

/* Keeps the records before the first that is cut short, as a worker that was killed leaves it. */
static int read_records(struct cache_file *file, uint64_t length_bytes) {
    struct file_header expected = header_of(file), found;
    struct record_header header;

    if (pread(file->fd, &found, sizeof(found), 0) != sizeof(found) ||
        memcmp(&found, &expected, sizeof(found)) != 0)
        return make_empty(file);

    file->size_bytes = sizeof(found);
    while (file->n_records < RECORDS_MAX &&
           pread(file->fd, &header, sizeof(header), (off_t)file->size_bytes) == sizeof(header) &&
           header.store <= STORE_SLOTS &&
           file->size_bytes + sizeof(header) + file->part_bytes[header.store] <= length_bytes)
        if (add_record(file, header) < 0)
            return -ENOMEM;
    return ftruncate(file->fd, (off_t)file->size_bytes) < 0 ? negative_errno() : 0;
}

/* Hashes all that the state depends on, but for the tokens. */
static int identify(struct cache_file *file, const struct engine *engine,
                    const struct model_files *model) {
    const uint64_t settings[] = {engine_context_length(engine), engine_has_draft_block(engine),
                                 engine_is_on_gpu(engine)};
    uint64_t hash = hash_bytes(0, BERTH_VERSION, strlen(BERTH_VERSION));

    hash = hash_bytes(hash, settings, sizeof(settings));
    hash = hash_bytes(hash, file->part_bytes, sizeof(file->part_bytes));
    for (size_t i = 0; i < model->n_fds; i++) {
        struct stat st;

        if (fstat(model->fds[i], &st) < 0)
            return negative_errno();
        const uint64_t facts[] = {st.st_dev, st.st_ino, (uint64_t)st.st_size,
                                  (uint64_t)st.st_ctim.tv_sec, (uint64_t)st.st_ctim.tv_nsec};
        hash = hash_bytes(hash, facts, sizeof(facts));
    }
    file->identity = hash;
    return 0;
}

int cache_file_open(int fd, uint64_t limit_bytes, const struct engine *engine,
                    const struct model_files *model, struct cache_file **ret, struct error *error) {
    _cleanup_(cache_file_freep) struct cache_file *file = malloc(sizeof(*file));
    struct stat st;

    if (!file)
        return error_oom(error);
    *file = (struct cache_file){fd, engine_cache(engine), .limit_bytes = limit_bytes};
    for (enum store store = 0; store <= STORE_SLOTS; store++)
        file->part_bytes[store] = cache_part_bytes(file->cache, store);

    int r = fstat(fd, &st) < 0 ? negative_errno() : identify(file, engine, model);
    if (r >= 0)
        r = read_records(file, MIN((uint64_t)st.st_size, limit_bytes));
    if (r < 0)
        return error_set(error, r, "cannot use the file for the KV cache: %m");
    *ret = TAKE_PTR(file);
    return 0;
}

void cache_file_free(struct cache_file *file) {
    if (!file)
        return;
    free(file->records);
    free(file);
}

/* One call of cache_file_save(). */
struct saving {
    struct cache_file *file;
    uint64_t limit_bytes;
    usec_t deadline_usec;
    void *part;
};

/* Returns -EFBIG if the file is full. */
static int save_part(const struct saving *saving, const struct sequence *sequence, enum store store,
                     const struct page_walk *walk, struct error *error) {
    struct cache_file *file = saving->file;
    struct file_header file_header = header_of(file);
    struct record_header header = {walk->key, .store = store, .n_tokens = (uint32_t)walk->end};
    const struct iovec pieces[] = {{&file_header, file->size_bytes ? 0 : sizeof(file_header)},
                                   {&header, sizeof(header)},
                                   {saving->part, file->part_bytes[store]}};
    size_t size = pieces[0].iov_len + pieces[1].iov_len + pieces[2].iov_len;

    if (file->n_records == RECORDS_MAX || file->size_bytes + size > saving->limit_bytes)
        return -EFBIG;
    int r = sequence_read_part(sequence, store, (walk->end - 1) / PAGE_TOKENS, saving->part, error);
    if (r < 0)
        return r;
    header.checksum = hash_bytes(header.key, saving->part, file->part_bytes[store]);

    ssize_t n = pwritev(file->fd, pieces, ELEMENTSOF(pieces), (off_t)file->size_bytes);
    if (n != (ssize_t)size)
        return error_set(error, n < 0 ? errno : ENOSPC, "cannot save the KV cache: %m");
    file->size_bytes += pieces[0].iov_len;
    return add_record(file, header) < 0 ? error_oom(error) : 0;
}

static int save_sequence(const struct saving *saving, const struct sequence *sequence,
                         struct error *error) {
    const struct cache_file *file = saving->file;
    size_t n_tokens = sequence_length(sequence);

    if (cache_rewinds_freely(file->cache) || n_tokens < PAGE_TOKENS)
        n_tokens -= n_tokens % PAGE_TOKENS;

    struct page_walk walk = walk_start(file, sequence_tokens(sequence), n_tokens);
    while (walk_next(&walk) && now_usec(CLOCK_MONOTONIC) < saving->deadline_usec)
        for (enum store store = 0; store <= STORE_SLOTS; store++) {
            if (!needs_part(file, store, &walk) || find_record(file, store, &walk))
                continue;
            int r = save_part(saving, sequence, store, &walk, error);
            if (r < 0)
                return r;
        }
    return 0;
}

/* The file takes at most half of the space that its disk would otherwise have free. */
static uint64_t usable_bytes(const struct cache_file *file) {
    struct statvfs disk;

    if (fstatvfs(file->fd, &disk) < 0 || disk.f_blocks == 0)
        return file->limit_bytes;
    return MIN(file->limit_bytes, ((uint64_t)disk.f_bavail * disk.f_frsize + file->size_bytes) / 2);
}

int cache_file_save(struct cache_file *file, const struct sequence *const *sequences, size_t count,
                    usec_t deadline_usec, struct error *error) {
    _cleanup_free_ void *part = allocate_part(file);
    const struct saving saving = {file, usable_bytes(file), deadline_usec, part};
    bool had_records = file->n_records > 0;
    int r = part ? 0 : error_oom(error);

    for (size_t i = 0; r >= 0 && i < count; i++) {
        r = save_sequence(&saving, sequences[i], error);
        if (r == -EFBIG && i == 0 && had_records && make_empty(file) >= 0)
            r = save_sequence(&saving, sequences[i], error);
    }
    return r == -EFBIG ? 0 : r;
}

size_t cache_file_find(const struct cache_file *file, const int32_t *tokens, size_t n_tokens) {
    struct page_walk walk = walk_start(file, tokens, n_tokens), before;
    size_t n_found = 0;

    if (cache_rewinds_freely(file->cache)) {
        while (walk_next(&walk) && find_record(file, STORE_PAGES, &walk))
            n_found = walk.end;
        return n_found;
    }

    /* Such a model can only go on from where a saved sequence ended, which may be inside a page. */
    for (before = walk; walk_next(&walk); before = walk)
        for (size_t i = 0; i < file->n_records; i++) {
            const struct record_header *header = &file->records[i].header;
            struct page_walk to_end = before;

            to_end.n_tokens = header->n_tokens;
            if (header->store == STORE_SLOTS && header->n_tokens > MAX(before.end, n_found) &&
                header->n_tokens <= walk.end && walk_next(&to_end) && to_end.key == header->key)
                n_found = header->n_tokens;
        }
    return n_found;
}

static bool read_part(const struct cache_file *file, enum store store, const struct page_walk *walk,
                      void *part) {
    const struct record *record = find_record(file, store, walk);
    size_t size = file->part_bytes[store];

    return record && pread(file->fd, part, size, (off_t)record->offset_bytes) == (ssize_t)size &&
           hash_bytes(walk->key, part, size) == record->header.checksum;
}

int cache_file_restore(struct cache_file *file, struct sequence *sequence, const int32_t *tokens,
                       size_t n_tokens, struct error *error) {
    _cleanup_free_ void *part = allocate_part(file);
    struct page_walk walk = walk_start(file, tokens, n_tokens);
    int r = 0, first_page = part ? sequence_extend(sequence, tokens, n_tokens) : -ENOSPC;

    if (first_page < 0)
        return first_page;
    for (int page = 0; r >= 0 && walk_next(&walk); page++)
        for (enum store store = 0; r >= 0 && page >= first_page && store <= STORE_SLOTS; store++)
            if (needs_part(file, store, &walk))
                r = read_part(file, store, &walk, part)
                        ? sequence_write_part(sequence, store, (size_t)page, part, error)
                        : -EBADMSG;

    if (r < 0)
        (void)sequence_rewind(sequence, 0);
    if (r != -EBADMSG)
        return r;
    log_warning("the saved KV cache is damaged, and has been dropped");
    (void)make_empty(file);
    return 0;
}
