// Writes and reads a table's contents as a stream of blocks. The manual specifies the format.
#pragma once

#include "core/blocks.h"
#include "core/contents.h"

namespace pentad {

// The ids that one of `workers` holds.
struct WorkerShard {
  size_t rank = 0, workers = 1;
};

// Returns the checksum. `device` is the whole device tier.
uint32_t write_checkpoint(const Config& config, const Contents& contents, Span<const float> device,
                          bool changes_only, Sink& sink);

// Makes the contents as they are now the base of the next incremental save.
void mark_saved(Contents& contents, uint64_t name);

// The first word on an id wins, so the rows held never outnumber those of the final result.
std::unique_ptr<Contents> read_checkpoint(const Config& config,
                                          const std::vector<Source>& newest_first,
                                          WorkerShard shard, ThreadPool& pool);

// Checks a source's framing and checksums without a table to load it into.
void verify_checkpoint(const Source& source);

}  // namespace pentad
