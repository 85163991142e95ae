//! One seeded story: a running lab, a few commits, the faults that meet them, and an undisturbed end.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::rc::Rc;
use std::sync::OnceLock;

use fastrand::Rng;

use super::edits::{Commit, Edit};
use super::faults::{COPY, Fault};
use super::file::{ATTACHED, File, HOSTS, Template, template_vmid};
use super::oracle::{self, Oracle};
use super::process::{End, Mode};
use super::tally::{Circumstance, Tally};
use crate::model::desired::Replacement;
use crate::model::kind::Kind;
use crate::plan::tests::adapter::Left;
use crate::plan::tests::world::{Actor, EventId, Proxmox, State, View, World};

/// Building a lab takes as long as a scenario does, so scenarios share this many.
const LABS: usize = 64;
const MOST_COMMITS: u8 = 4;
const MOST_PASSES: usize = 120;

pub struct Scenario {
    pub rng: Rng,
    pub world: World,
    pub view: View,
    pub oracle: Oracle,
    pub commit: Rc<Commit>,
    pub tally: Tally,
    /// Whether the story has the plans, which is slow.
    pub prints_plans: bool,
    history: Vec<File>,
    /// The faults that this scenario may have, and those that it has just now.
    possible: BTreeSet<Fault>,
    active: BTreeSet<Fault>,
    /// Whether faults and commits are over.
    has_recovered: bool,
    /// Each with its position in the world's log.
    notes: Vec<(EventId, String)>,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        static BUILT: [OnceLock<(Commit, World)>; LABS] = [const { OnceLock::new() }; LABS];
        let lab = seed % LABS as u64;
        let (commit, world) = BUILT[lab as usize].get_or_init(|| build_lab(lab));
        let (mut rng, mut world) = (Rng::with_seed(seed), world.clone());
        for name in Vec::from_iter(world.groups().map(|group| group.key.name.clone())) {
            (0..rng.u8(..4)).for_each(|_| _ = world.autoscale(&name, true));
        }
        world.settle();
        let mut scenario = Self::of(rng, world, commit.clone());
        let possible = Fault::SHARES.into_iter().filter(|(_, share)| scenario.rng.u8(..100) < *share);
        scenario.possible = possible.map(|(fault, _)| fault).collect();
        scenario
    }

    fn of(rng: Rng, mut world: World, commit: Commit) -> Self {
        add_source_templates(&mut world, &commit.file);
        Self {
            rng,
            view: View::default(),
            oracle: Oracle::new(&world),
            tally: Tally::default(),
            prints_plans: false,
            history: vec![commit.file.clone()],
            possible: BTreeSet::new(),
            active: BTreeSet::new(),
            has_recovered: false,
            notes: vec![(world.log.len(), format!("the lab runs\n{}", commit.text))],
            commit: Rc::new(commit),
            world,
        }
    }

    pub fn run(&mut self) {
        let watches = self.rng.u8(..3) == 0;
        let mode = |rng: &mut Rng| match watches {
            true => Mode::Watch,
            false if rng.u8(..3) == 0 => Mode::ApplySaved,
            false => Mode::Apply,
        };
        for number in 1..=MOST_COMMITS {
            let commit = Commit::random(&mut self.rng, &self.history);
            self.land(commit);
            let (mode, mut passes) = (mode(&mut self.rng), self.rng.usize(2..9));
            while passes > 0 && self.operate(mode, &mut passes) == End::Interrupted {}
            if self.rng.u8(..12) == 0 {
                self.replace();
            }
            // A commit in mid-handover is the hard case, so it gets the better odds.
            let percent = if self.is_in_handover() { 85 } else { 60 / number };
            if self.rng.u8(..100) >= percent {
                break;
            }
        }
        self.outlast_dead_host();
        self.recover();
        let mode = mode(&mut self.rng);
        let left = self.finish(mode);
        self.tally.note(if left == Left::Nothing { Circumstance::EndedEmpty } else { Circumstance::EndedHeld });
        if left != Left::Nothing {
            self.clear_holds(mode);
        } else if self.rng.u8(..8) == 0 {
            self.replace();
        }
        self.count_edits();
    }

    /// `labform replace`, of a machine or of its group. Undisturbed, it leaves none of them, or is held.
    fn replace(&mut self) {
        let own: Vec<_> =
            self.world.machines.iter().filter(|each| each.vm.is_some() && each.group.name != COPY).collect();
        let Some(machine) = self.rng.choice(own) else { return };
        let (target, named) = match self.rng.bool() {
            true => (machine.name.clone(), vec![machine.name.clone()]),
            false => (machine.group.name.clone(), self.world.names(&machine.group.name)),
        };
        self.note(format!("replace {target}"));
        let mut request = Commit::clone(&self.commit);
        request.desired.replacement = Some(Replacement { target, at: self.world.now() });
        let commit = std::mem::replace(&mut self.commit, Rc::new(request));
        let mut passes = if self.has_recovered { MOST_PASSES } else { self.rng.usize(1..5) };
        let end = self.operate(Mode::Apply, &mut passes);
        self.commit = commit;
        if self.has_recovered {
            let stayed = self.world.machines.iter().find(|machine| named.contains(&machine.name));
            let is_short = self.world.machines.iter().any(|machine| machine.state == State::Pending);
            match (end, stayed) {
                (_, None) => self.tally.note(Circumstance::ReplacedOnRequest),
                (End::Idle(Left::Held(_) | Left::Errors), _) => {}
                (end, Some(machine)) => assert!(is_short, "not replaced: {}, and the run ends {end:?}", machine.name),
            }
        }
    }

    pub fn is_in_handover(&self) -> bool {
        self.world.controlled.iter().any(|group| group.spec.is_frozen())
    }

    fn land(&mut self, commit: Commit) {
        self.count_edits();
        self.note(format!("commit {:?}\n{}", commit.edits, commit.text));
        self.tally.note(Circumstance::Commit);
        if self.is_in_handover() {
            self.tally.note(Circumstance::CommitInMidHandover);
        }
        add_source_templates(&mut self.world, &commit.file);
        let renews = commit.edits.iter().any(|(edit, _)| *edit == Edit::Renewal);
        if renews && self.rng.bool() {
            self.note("the certificates have 40 days left".into());
            self.world.age_certificates(40);
        }
        // Mostly a host is declared lost because it is dead.
        for host in commit.file.lost.difference(&self.commit.file.lost).copied().collect::<Vec<_>>() {
            if !self.has_recovered && self.rng.u8(..5) > 0 && self.world.kill_host(host) {
                self.note(format!("{host} has died"));
                self.active.insert(Fault::DeadHost);
                self.tally.note_fault(Fault::DeadHost, false);
            }
        }
        self.oracle.note_commit(&self.world, &self.commit.desired, &commit.desired);
        self.history.push(commit.file.clone());
        self.commit = Rc::new(commit);
    }

    fn count_edits(&mut self) {
        for (edit, scope) in &self.commit.edits {
            let mut effects = self.oracle.effects.iter();
            self.tally
                .note_edit(*edit, effects.any(|(effect, name)| *effect == edit.effect() && name.starts_with(scope)));
        }
    }

    /// While a lost host stays away and all else is well, labform gets the time to give up its machines.
    fn outlast_dead_host(&mut self) {
        let Some(host) = self.world.dead_host.filter(|host| self.commit.file.lost.contains(host)) else { return };
        let reuses_vmid = self.possible.contains(&Fault::ReusedVmid);
        self.active.remove(&Fault::DeadHost);
        self.recover();
        self.note(format!("but {host} is still dead"));
        let mut passes = MOST_PASSES;
        let End::Idle(left) = self.operate(Mode::Watch, &mut passes) else { panic!("no end: while {host} is lost") };
        if left == Left::Nothing {
            let stayed =
                self.world.machines.iter().find(|machine| machine.is_host_offline && machine.group.name != COPY);
            assert!(stayed.is_none(), "empty plan, machine on a lost host: {}", stayed.unwrap().name);
            self.tally.note(Circumstance::OutlastedHost);
        }
        if reuses_vmid && Fault::ReusedVmid.start(&mut self.world, &mut self.rng) {
            self.note("somebody takes the VMID of an abandoned VM".into());
            self.tally.note_fault(Fault::ReusedVmid, true);
        }
        self.active.insert(Fault::DeadHost);
    }

    /// Ends every fault, as time or a person would.
    fn recover(&mut self) {
        self.note("all faults end".into());
        self.possible.clear();
        self.has_recovered = true;
        std::mem::take(&mut self.active).into_iter().for_each(|fault| fault.end(&mut self.world));
        while self.move_controllers(usize::MAX) {}
        self.world.clear_abandoned_locks();
    }

    /// One undisturbed run has to leave a plan that is empty or held.
    fn finish(&mut self, mode: Mode) -> Left {
        while self.move_controllers(usize::MAX) {}
        let mut passes = MOST_PASSES;
        let End::Idle(left) = self.operate(mode, &mut passes) else { panic!("no end: after {MOST_PASSES} passes") };
        match &left {
            Left::Nothing => self.oracle.check_converged(&self.world, &self.commit.desired),
            // The steps that ran have lifted a hold, as by freeing addresses. What was held needs a new approval.
            Left::Unfinished(id, _) if self.oracle.was_held(id) => {
                self.tally.note(Circumstance::HoldLifted);
                return self.finish(mode);
            }
            Left::Unfinished(_, step) => {
                // A machine without an address or a VMID waits for ever. The plan warns of that, and a person acts.
                let is_short = self.world.machines.iter().any(|machine| machine.state == State::Pending);
                assert!(is_short, "neither empty nor held: {step}");
                if !self.amend(File::make_room) {
                    // The file has the room, so the step that brings it has to be held.
                    assert!(self.oracle.has_holds(), "neither empty nor held: {step}");
                    return if self.oracle.has_errors() { Left::Errors } else { Left::Held(step.clone()) };
                }
                self.tally.note(Circumstance::RoomAdded);
                return self.finish(mode);
            }
            Left::Held(_) | Left::Errors => {}
        }
        left
    }

    /// Every hold has a way out. Only an error, such as a downgrade, may be left once a person has taken them all.
    fn clear_holds(&mut self, mode: Mode) {
        if let Some(copy) = self.world.find(Kind::MachineDeployment, COPY).map(|copy| copy.key.clone()) {
            self.world.delete(&Actor::Person, &copy);
        }
        let whole = Commit::of(self.commit.file.clone()).unwrap();
        let losses = oracle::losses_to_confirm(&self.world, &whole.desired);
        self.amend(|file| {
            file.removed.extend(losses.iter().map(ToString::to_string));
            file.lost.clear();
            // The groups of a host that is back need their addresses again.
            if Commit::of(file.clone()).is_none() {
                file.make_room();
            }
            file.clusters.values_mut().for_each(|cluster| _ = cluster.renewal.get_or_insert("30d"));
        });
        let mut left = self.finish(mode);
        if left != Left::Nothing {
            self.amend(|file| {
                file.make_room();
                file.in_maintenance.clear();
                file.clusters.values_mut().for_each(|cluster| cluster.is_staged = false);
            });
            left = self.finish(mode);
        }
        match left {
            Left::Nothing => self.tally.note(Circumstance::HoldsCleared),
            Left::Errors => {}
            Left::Held(step) | Left::Unfinished(_, step) => panic!("no way out: {step}"),
        }
    }

    /// Commits the whole file with a change. Returns false if the text is then as before.
    fn amend(&mut self, change: impl FnOnce(&mut File)) -> bool {
        let mut file = self.commit.file.clone();
        change(&mut file);
        let commit = Commit::of(file.clone()).unwrap_or_else(|| panic!("the way out is refused:\n{file}"));
        let has_changed = commit.text != self.commit.text;
        if has_changed {
            self.land(commit);
        }
        has_changed
    }

    /// Whether a fault that this scenario may have strikes now, which it does once in `odds` times.
    pub fn strikes(&mut self, fault: Fault, odds: u8) -> bool {
        self.possible.contains(&fault) && self.rng.u8(..odds) == 0
    }

    pub fn is_undisturbed(&self) -> bool {
        self.has_recovered
    }

    /// Time passes: faults come and go, and the controllers make some moves. Returns whether anything changed.
    pub fn pass_time(&mut self) -> bool {
        let serial = self.world.serial();
        for fault in self.possible.clone() {
            if self.active.contains(&fault) && self.rng.u8(..fault.duration()) == 0 {
                self.note(format!("{fault:?} ends"));
                self.active.remove(&fault);
                fault.end(&mut self.world);
            } else if !self.active.contains(&fault)
                && self.strikes(fault, 4)
                && fault.start(&mut self.world, &mut self.rng)
            {
                self.note(format!("{fault:?} starts, with {:?} unreadable", self.world.unreadable));
                self.active.insert(fault);
                self.tally.note_fault(fault, false);
                self.check();
            }
        }
        while self.strikes(Fault::Autoscaler, 2) {
            self.autoscale();
        }
        let moves = if self.rng.u8(..5) < 3 { usize::MAX } else { self.rng.usize(1..12) };
        self.move_controllers(moves);
        self.world.serial() != serial
    }

    pub fn autoscale(&mut self) {
        let names: Vec<_> = self.world.groups().map(|group| group.key.name.clone()).collect();
        let Some(name) = self.rng.choice(names) else { return };
        let has_scaled = self.world.autoscale(&name, self.rng.bool());
        self.tally.note_fault(Fault::Autoscaler, has_scaled);
        self.check();
    }

    /// Returns whether any controller had a move to make.
    pub fn move_controllers(&mut self, most: usize) -> bool {
        let (mut due, mut moves) = (self.world.reconciled(), 0);
        while moves < most && !due.is_empty() {
            let position = self.rng.usize(..due.len());
            if self.world.tick(&due[position]) {
                moves += 1;
                self.check();
            } else {
                due.swap_remove(position);
            }
        }
        let has_tasks = self.world.has_tasks();
        if most == usize::MAX {
            self.end_tasks();
        }
        moves > 0 || has_tasks
    }

    pub fn end_tasks(&mut self) {
        while self.world.has_tasks() {
            let is_killed = self.strikes(Fault::KilledTask, 3);
            if is_killed {
                self.note("a Proxmox task is killed".into());
                self.tally.note_fault(Fault::KilledTask, false);
            }
            self.world.end_task(is_killed);
        }
    }

    /// For a plan that has steps.
    pub fn count_faults_in_the_way(&mut self) {
        for fault in self.active.iter().filter(|fault| fault.has_effect(&self.world)) {
            self.tally.note_effect(*fault);
        }
    }

    pub fn check(&mut self) {
        self.oracle.check(&self.world, &self.commit.desired);
    }

    pub fn note(&mut self, text: String) {
        self.notes.push((self.world.log.len(), text));
    }

    /// The length of the world's log when the lab had been built.
    pub fn start(&self) -> EventId {
        self.notes[0].0
    }

    /// All that has happened since the lab was built.
    pub fn story(&self) -> String {
        let (mut story, mut next) = (String::new(), self.start());
        for (position, note) in self.notes.iter().cloned().chain([(self.world.log.len(), "the end".to_owned())]) {
            (next..position).for_each(|id| writeln!(story, "  {id:4} {}", self.world.log[id]).unwrap());
            writeln!(story, "{note}").unwrap();
            next = position;
        }
        for group in &self.world.controlled {
            let machines: Vec<_> = self.world.machines_of(group).map(|it| (&it.name, it.state)).collect();
            writeln!(story, "  {}: {}: {machines:?}", group.key.name, group.spec).unwrap();
        }
        story
    }
}

/// A random lab, which labform has built under the oracle's eyes.
fn build_lab(seed: u64) -> (Commit, World) {
    let mut rng = Rng::with_seed(!seed);
    let random = || {
        let mut file = File::random(&mut rng);
        if rng.u8(..3) == 0 {
            file.templates.insert(1, Template { minor: 33, is_built: file.has_management });
        }
        Commit::of(file)
    };
    let commit = std::iter::repeat_with(random).take(100).flatten().next().expect("no valid lab");
    let mut world = World::default();
    world.proxmox = Some(Proxmox::new(&commit.file.hosts()));
    commit.file.attached_form.iter().for_each(|form| world.add_attached(ATTACHED, *form));
    if commit.file.has_owners_autoscaler {
        world.install_owners_autoscaler(ATTACHED);
    }
    let mut scenario = Scenario::of(rng, world, commit.clone());
    scenario.recover();
    assert!(scenario.finish(Mode::Apply) == Left::Nothing, "new lab is held:\n{}", scenario.story());
    (commit, scenario.world)
}

/// A person makes the templates that labform copies.
fn add_source_templates(world: &mut World, file: &File) {
    for (id, _) in file.templates.iter().filter(|(_, template)| !template.is_built) {
        world.proxmox_mut().add_template(template_vmid(*id, 0), HOSTS[0], file.sources_start_on_boot);
    }
}
