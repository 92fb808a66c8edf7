//! The engine's side of one table's read. The source runs on a thread of its own, and continues while a step is written.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Builder;

use alluvion_core::{Block, ByteSize, Error, FilePass, FileReport, Output, Position, Rejected, Result, Stop};
use crossbeam_channel::{Receiver, Sender};

use crate::buffer::gather::Gatherer;
use crate::buffer::pending::Pending;
use crate::buffer::workers::STACK_BYTES;
use crate::job::context::JobContext;
use crate::job::memory::{self, Budget, LARGEST_SHARED_RECORD};
use crate::shred::Rules;

/// Where the gathered loads of one table go.
pub trait StepSink {
    /// Commits parts of the extract in order, each of which ends at its position.
    fn steps(&mut self, steps: Vec<(Pending, Position)>) -> Result<()>;
    fn warn_on(&mut self, topic: Option<String>, message: String);

    fn progress(&mut self, rows: u64, done: u64, total: Option<u64>);
}

/// How many bytes of the source make a step.
#[derive(Clone, Copy)]
pub struct Steps {
    /// With this much, a step is sent if the destination is free.
    pub least: u64,
    /// With this much, the source waits for the destination.
    pub most: u64,
    /// How many steps the sink may write in parallel.
    pub at_once: usize,
}

impl Steps {
    /// The least and the most bytes of the next step, after `earlier_bytes`. Parallel steps should end together, so
    /// they all have one size, which grows with the table.
    fn bounds(self, earlier_bytes: u64) -> (u64, u64) {
        let even = (earlier_bytes / (4 * self.at_once as u64)).clamp(self.least, self.most);
        if self.at_once == 1 { (self.least, self.most) } else { (even, even) }
    }

    /// How many steps may be handed to the sink and not yet committed. While it writes several, as many more are
    /// gathered.
    fn most_sent(self) -> usize {
        if self.at_once == 1 { 1 } else { 2 * self.at_once }
    }
}

/// The options for reading one table.
pub struct Reading<'a> {
    pub rules: &'a Rules<'a>,
    pub budget: Budget,
    /// None if the whole extract is one load.
    pub steps: Option<Steps>,
    /// Whether the source may [ask for a commit](Output::commit).
    pub takes_commits: bool,
    /// The config names columns, which do not exist yet, so nothing is committed before the first record.
    pub needs_columns: bool,
    pub takes_over: bool,
    pub keeps_position: bool,
    pub earlier_position: Option<Position>,
    pub file_pass: FilePass,
    pub most_connections: Option<usize>,
    /// Other tables are read at the same time.
    pub is_shared: bool,
    pub stop: &'a Stop,
}

enum Message {
    Step(Box<Pending>, Position),
    /// A step whose commit the source waits for.
    Commit(Box<Pending>, Position, Sender<()>),
    Warning {
        topic: Option<String>,
        message: String,
    },
    Progress {
        rows: u64,
        done: u64,
        total: Option<u64>,
    },
}

struct TableOutput<'a, 'g> {
    reading: &'a Reading<'a>,
    gatherer: Gatherer<'g>,
    messages: Sender<Message>,
    /// Has a token for each step that the sink can take.
    turn: Receiver<()>,
    sent_bytes: u64,
    /// See [`Output::count_records`].
    counted: u64,
    has_failed: &'a AtomicBool,
    files: FileReport,
}

impl<'a> Reading<'a> {
    /// Options for a read that makes one load, and neither uses nor stores a position.
    pub fn new(rules: &'a Rules<'a>, memory: ByteSize, stop: &'a Stop) -> Self {
        Self {
            rules,
            budget: Budget::new(memory),
            steps: None,
            takes_commits: false,
            needs_columns: false,
            takes_over: false,
            keeps_position: false,
            earlier_position: None,
            file_pass: FilePass::Usual,
            most_connections: None,
            is_shared: false,
            stop,
        }
    }

    /// Like `new`, with the limits of a job.
    pub fn in_job<'c: 'a>(rules: &'a Rules<'a>, context: &JobContext<'c>) -> Self {
        let (options, is_shared) = (context.options, context.turns.is_some());
        let most_connections = options.parallel.map(|most| most.get().min(memory::most_connections(options.memory)));
        Self { most_connections, is_shared, ..Self::new(rules, options.memory, &options.stop) }
    }

    /// Runs `read` with an output, and gives its result with what has been gathered since the last step.
    pub fn run<T: Send>(
        &self,
        sink: &mut dyn StepSink,
        read: impl FnOnce(&mut dyn Output) -> Result<T> + Send,
    ) -> Result<(T, Pending)> {
        let span = tracing::info_span!("phase", phase = "read");
        let (rules, has_failed) = ([self.rules], &AtomicBool::new(false));
        let (at_once, most_sent) = self.steps.map_or((1, 0), |steps| (steps.at_once, steps.most_sent()));
        let budget = self.budget.among(most_sent + 1);
        std::thread::scope(|scope| {
            let ((messages, inbox), (give_turn, turn)) =
                (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
            let gatherer = Gatherer::start(scope, &rules, budget, self.stop)?;
            let files = FileReport::default();
            let mut output =
                TableOutput { reading: self, gatherer, messages, turn, sent_bytes: 0, counted: 0, has_failed, files };
            let give_turns = move |count: usize| (0..count).for_each(|_| give_turn.send(()).unwrap_or_default());
            give_turns(most_sent);
            let reader =
                Builder::new().name("read".to_owned()).stack_size(STACK_BYTES).spawn_scoped(scope, move || {
                    let _span = span.entered();
                    let result = read(&mut output);
                    // Blocks that are still being shredded came before any error of the source, so their errors are
                    // reported first.
                    let pending = output.take()?;
                    Ok((result?, pending))
                })?;
            let mut steps = Vec::new();
            let sunk = inbox.iter().try_for_each(|message| {
                match message {
                    Message::Step(pending, position) => steps.push((*pending, position)),
                    Message::Commit(pending, position, done) => {
                        let earlier = steps.len();
                        steps.push((*pending, position));
                        sink.steps(std::mem::take(&mut steps))?;
                        give_turns(earlier);
                        done.send(()).unwrap_or_default();
                    }
                    Message::Warning { topic, message } => sink.warn_on(topic, message),
                    Message::Progress { rows, done, total } => sink.progress(rows, done, total),
                }
                let count = steps.len();
                if count == at_once || (count > 0 && inbox.is_empty()) {
                    sink.steps(std::mem::take(&mut steps))?;
                    give_turns(count);
                }
                Ok(())
            });
            has_failed.store(sunk.is_err(), Ordering::Relaxed);
            drop((give_turns, inbox));
            sunk.and(reader.join().unwrap_or_else(|_| Err(Error::bug("the thread that reads ended early"))))
        })
    }
}

impl TableOutput<'_, '_> {
    fn take(&mut self) -> Result<Pending> {
        self.gatherer.pending(0).files = self.files.clone();
        self.gatherer.bytes = 0;
        self.gatherer.take(0)?.ok_or_else(|| Error::bug("a load is missing"))
    }
}

fn step_failed() -> Error {
    Error::bug("an earlier step has failed")
}

impl Output for TableOutput<'_, '_> {
    fn block(&mut self, block: Block) -> Result<()> {
        if self.largest_record().is_some_and(|largest| block.size_in_bytes() > Block::TARGET_BYTES + largest) {
            return Err(Error::needs_room());
        }
        if self.has_failed.load(Ordering::Relaxed) { Err(step_failed()) } else { self.gatherer.block(0, block) }
    }

    fn bad_record(&mut self, record: Rejected, hint: Option<&str>) -> Result<()> {
        self.gatherer.bad_record(0, record, hint)
    }

    fn checkpoint(&mut self, position: &dyn Fn() -> Position) -> Result<()> {
        match self.reading.steps.map(|steps| steps.bounds(self.sent_bytes)) {
            Some((_, most)) if self.gatherer.bytes >= most => self.turn.recv().map_err(|_| step_failed())?,
            Some((least, _)) if self.gatherer.bytes >= least && self.turn.try_recv().is_ok() => {}
            _ => return Ok(()),
        }
        self.sent_bytes += self.gatherer.bytes;
        let pending = Box::new(self.take()?);
        self.messages.send(Message::Step(pending, position())).map_err(|_| step_failed())
    }

    fn commit(&mut self, position: &dyn Fn() -> Position) -> Result<bool> {
        if !self.reading.takes_commits {
            return Ok(false);
        }
        self.gatherer.drain()?;
        if self.reading.needs_columns && self.gatherer.rows == 0 {
            return Ok(false);
        }
        let (pending, (done, is_done)) = (Box::new(self.take()?), crossbeam_channel::bounded(1));
        self.messages.send(Message::Commit(pending, position(), done)).map_err(|_| step_failed())?;
        is_done.recv().map(|()| true).map_err(|_| step_failed())
    }

    fn step_bytes(&self) -> Option<u64> {
        self.reading.steps.map(|steps| steps.least)
    }

    fn takes_over(&self) -> bool {
        self.reading.takes_over
    }

    fn most_connections(&self) -> Option<usize> {
        self.reading.most_connections
    }

    fn largest_record(&self) -> Option<usize> {
        self.reading.is_shared.then_some(LARGEST_SHARED_RECORD)
    }

    fn keeps_position(&self) -> bool {
        self.reading.keeps_position
    }

    fn earlier_position(&self) -> Option<&Position> {
        self.reading.earlier_position.as_ref()
    }

    fn native_types(&self) -> Option<&'static str> {
        self.reading.rules.native_types
    }

    fn report_files(&mut self, report: FileReport) {
        self.files = report;
    }

    fn report_range(&mut self, range: alluvion_core::Range) {
        self.gatherer.pending(0).range = Some(range);
    }

    fn sweep_range(&mut self, range: alluvion_core::Range) {
        self.report_range(range);
        self.gatherer.pending(0).sweeps_range = true;
    }

    fn start_over(&mut self) -> Result<bool> {
        self.take()?;
        (self.gatherer.rows, self.counted) = (0, 0);
        Ok(true)
    }

    fn file_pass(&self) -> FilePass {
        self.reading.file_pass
    }

    fn warn_on(&mut self, topic: Option<String>, message: String) {
        drop(self.messages.send(Message::Warning { topic, message }));
    }

    fn progress(&mut self, done: u64, total: Option<u64>) {
        drop(self.messages.send(Message::Progress { rows: self.gatherer.rows.max(self.counted), done, total }));
    }

    fn count_records(&mut self, count: u64) {
        self.counted = count;
        self.progress(count, None);
    }

    fn stop(&self) -> &Stop {
        self.reading.stop
    }
}
