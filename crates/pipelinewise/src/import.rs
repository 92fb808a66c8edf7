//! `validate` and `import`.

use alluvion_console::Console;
use alluvion_core::text::count_of;
use alluvion_core::{Result, Stop};

use crate::conventions::DeleteFlags;
use crate::files::{File, Project};
use crate::model::Tap;
use crate::runtime::{Pipeline, Runtime};
use crate::sources::Native;
use crate::translate::Pair;
use crate::{Args, checks, run};

pub fn validate(args: &Args, console: &mut Console) -> Result<()> {
    let (project, runtime) = (Project::read(args)?, Runtime::locate()?);
    for (tap, file) in &project.taps {
        review(&runtime.pair(tap, &project.target_of(tap, file)?.0), file, console)?;
    }
    let (taps, targets) = (count_of(project.taps.len(), "tap"), count_of(project.targets.len(), "target"));
    console.line(format!("Validation successful: {taps}, {targets}"));
    Ok(())
}

/// Checks the sync that a tap translates to, and warns where it behaves differently from PipelineWise.
pub fn review(pair: &Pair<'_>, file: &File, console: &mut Console) -> Result<()> {
    let tap = pair.tap;
    if tap.tables().next().is_some() {
        pair.sync().map_err(|failure| file.node.hide_variables(failure.without_place()))?;
    }
    for failure in Tap::unknown_table_keys(&file.node) {
        console.warn(format!("{failure} has no effect; {}", failure.hint.as_deref().unwrap_or_default()));
    }
    let (now, before) = (pair.deleted(), tap.flags().over(DeleteFlags::default()).deleted());
    if now != before {
        console.warn(format!(
            "tap {}: PipelineWise ignores `hard_delete` and `add_metadata_columns` in the file of target {}, and Alluvion honours them: \
             deleted rows {}. For the earlier behaviour, set both in the tap's file",
            tap.id, pair.target.id, now.describe()
        ));
    }
    let unused = [
        ("naming_convention", "each table has a folder of numbered files"),
        ("client_side_encryption_master_key", "files go to an internal stage, encrypted with Snowflake's own key"),
        ("iceberg_create", "new tables are ordinary Snowflake tables"),
    ];
    for (key, instead) in
        unused.into_iter().filter(|(key, _)| pair.target.db_conn.get(*key).is_some_and(|value| *value != false))
    {
        console.warn(format!("target {}: `{key}` has no effect; {instead}", pair.target.id));
    }
    let takes_start = pair.kind.native.is_some_and(Native::takes_start);
    for (_, table) in tap.tables().filter(|(_, table)| table.sync_start_from.is_some() && !takes_start) {
        console.warn(format!(
            "tap {}: `sync_start_from` is only for Postgres and MySQL; a first load of {} reads all its rows",
            tap.id, table.table_name
        ));
    }
    Ok(())
}

pub fn import(args: &Args, stop: &Stop, console: &mut Console) -> Result<()> {
    let (project, runtime) = (Project::read(args)?, Runtime::locate()?);
    let mut pipelines = Vec::new();
    for (tap, file) in project.chosen(args)? {
        let (target, target_file) = project.target_of(tap, file)?;
        review(&runtime.pair(tap, target), file, console)?;
        pipelines.push((runtime.pipeline_of([file.node.to_json(), target_file.node.to_json()], false)?, file));
    }
    let count = pipelines.len();
    let mut ready = 0;
    for (mut pipeline, file) in pipelines {
        stop.check()?;
        let checked = check(&pipeline, stop, console);
        pipeline.is_ready = checked.is_ok();
        pipeline.store(checked.as_ref().ok().cloned().flatten())?;
        match checked.map_err(|error| file.node.hide_variables(error.without_place())) {
            Ok(_) => ready += 1,
            Err(error) => console.fail(error.within(format!("tap {}", pipeline.tap.id))),
        }
    }
    for gone in runtime.imported()? {
        let id = &gone.tap_id;
        if project.taps.iter().any(|(tap, _)| tap.id == *id && tap.target == gone.target_id) {
            continue;
        }
        // A slot that nobody reads fills its server's disk.
        let pipeline = runtime.pipeline(&gone.target_id, id);
        if let Err(failure) = pipeline.and_then(|pipeline| run::give_up_log(&pipeline, stop, console)) {
            console.warn(format!("tap {id}: its replication slot, if it has one, is still there: {failure}"));
        }
        runtime.forget(&gone)?;
        console.line(format!(
            "tap {id} is no longer in the project, and has been removed; its tables, state and logs stay"
        ));
    }
    console.line(format!("Taps imported successfully: {ready} of {count}"));
    Ok(())
}

/// Gives the tap's config, if discovery has rewritten it.
fn check(pipeline: &Pipeline, stop: &Stop, console: &mut Console) -> Result<Option<serde_json::Value>> {
    if pipeline.tap.tables().next().is_none() {
        return Ok(None);
    }
    let plan = checks::plan(pipeline, &pipeline.pair().sync()?, &run::with_quick_retries(stop), console)?;
    checks::transformations(&plan, stop)?;
    Ok(plan.source_as::<alluvion_singer::Tap>().and_then(|tap| tap.leftovers().config))
}
