// Writes and reads a table's contents as a stream of blocks. The manual specifies the format.
#pragma once

#include "core/checkpoint_reader.h"
#include "core/contents.h"

namespace pentad {

struct LoadOptions {
  WorkerShard shard{};
  bool rows_only = false;  // Optimizer state and the step count start afresh.
};

// Returns the checksum.
uint32_t write_checkpoint(const Config& config, const Contents& contents,
                          const DeviceReader& device, bool changes_only, Sink& sink);

// Makes the contents as they are now the base of the next incremental save.
void mark_saved(Contents& contents, uint64_t name);

// The first word on an id wins, so the rows held never outnumber those of the final result.
std::unique_ptr<Contents> read_checkpoint(const Config& config,
                                          const std::vector<Source>& newest_first,
                                          LoadOptions options, ThreadPool& pool);

}  // namespace pentad
