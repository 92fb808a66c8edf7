//! The rows that a table function gives.

use arrow_array::RecordBatch;
use duckdb::core::DataChunkHandle;
use duckdb::ffi::{duckdb_data_chunk_get_vector, duckdb_vector_reference_vector};
use duckdb::vtab::arrow::record_batch_to_duckdb_data_chunk;

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// A `batch` of None signals the end of the rows.
///
/// Text that is written straight into the output counts against the memory limit, and DuckDB reports a lack of memory
/// by a C++ exception, which would abort the process. So the rows go into a chunk outside the limit, and the output
/// refers to that.
pub fn fill(output: &mut DataChunkHandle, batch: Option<RecordBatch>) -> Outcome<()> {
    output.set_len(0);
    let Some(batch) = batch else { return Ok(()) };
    let types = Vec::from_iter((0..output.num_columns()).map(|at| output.flat_vector(at).logical_type()));
    let mut own = DataChunkHandle::new(&types);
    record_batch_to_duckdb_data_chunk(&batch, &mut own)?;
    for at in 0..types.len() as u64 {
        #[expect(unsafe_code, reason = "the library has no safe form of this call")]
        // SAFETY: Both chunks are alive and have this column, of one type. The output shares the ownership of its buffers.
        unsafe {
            let [to, from] = [&*output, &own].map(|chunk| duckdb_data_chunk_get_vector(chunk.get_ptr(), at));
            duckdb_vector_reference_vector(to, from);
        }
    }
    output.set_len(batch.num_rows());
    Ok(())
}
