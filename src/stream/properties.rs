//! Two machines under seeded random interleavings, with an observer that knows only the frames.

use std::collections::{BTreeMap, VecDeque};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{
    breach::Breach,
    frame::{Frame, Mark, Opening, Payload, Role},
    machine::Machine,
};
use crate::{
    model::{Run, Sequence},
    protocol::xroad::ClientId,
};

const MESSAGES: u64 = 40;
const ROOMS: usize = 2;

fn room(number: usize) -> ClientId {
    format!("I/C/M/{number}").parse().unwrap()
}

fn payload(room: &ClientId, sequences: impl Iterator<Item = u64>) -> Payload {
    let (headers, body) = Default::default();
    Payload { room: room.clone(), run: Run::default(), sequences: sequences.map(Sequence).collect(), headers, body }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Request(usize, u32),
    Send(usize, u64),
    Transmit,
    Receive,
    /// Takes a batch, and acknowledges all that is stored or only the start of that.
    Store(bool),
    Finish(Role),
    Break,
}

/// What one end keeps through a break.
#[derive(Default)]
struct Kept {
    acknowledged: [u64; ROOMS],
    stored: [Vec<u64>; ROOMS],
}

/// What one end has put on the wire and taken off it, counted apart from the machine.
#[derive(Default)]
struct Observed {
    requested: BTreeMap<ClientId, usize>,
    sent: BTreeMap<ClientId, usize>,
    said: Vec<Role>,
    heard: Vec<Role>,
}

#[derive(Default)]
struct End {
    machine: Machine,
    outbound: VecDeque<Frame>,
    observed: Observed,
    /// How far each room has been read for this connection.
    read: [Option<u64>; ROOMS],
    unacknowledged: [Option<Mark>; ROOMS],
}

#[derive(Default)]
struct Pair {
    ends: [End; 2],
    kept: [Kept; 2],
}

impl Pair {
    fn act(&mut self, side: usize, step: Step) {
        let end = &mut self.ends[side];
        let kept = &mut self.kept[side];
        for (number, acknowledged) in kept.acknowledged.iter_mut().enumerate() {
            let marks = end.machine.take_settlements(&room(number)).into_iter().flat_map(|settled| settled.marks);
            marks.for_each(|mark| assert_eq!(mark.sequence.0 - 1, std::mem::replace(acknowledged, mark.sequence.0)));
        }
        match step {
            Step::Request(number, count) => {
                end.machine.open(room(number), Opening::default(), 0);
                end.machine.request(&room(number), count);
            }
            Step::Send(number, count) => {
                let read = end.read[number].unwrap_or(kept.acknowledged[number]);
                let last = MESSAGES.min(read + count);
                end.machine.advertise(&room(number), Sequence(last));
                // Asked without a look at the allowance, which the machine must hold by itself.
                if end.machine.send(payload(&room(number), read + 1..=last)) {
                    end.read[number] = Some(last);
                }
            }
            Step::Transmit => end.transmit(),
            Step::Receive => {
                let Some(frame) = self.ends[1 - side].outbound.pop_front() else { return };
                let end = &mut self.ends[side];
                match &frame {
                    Frame::Request { room, count, .. } => {
                        *end.observed.requested.entry(room.clone()).or_default() += *count as usize
                    }
                    Frame::Done { role } => end.observed.heard.push(*role),
                    _ => {}
                }
                let decoded = Frame::decode(frame.encode().unwrap()).unwrap().unwrap();
                assert_eq!(decoded, frame);
                end.machine.receive(decoded).unwrap();
            }
            Step::Store(is_whole) => end.store(kept, is_whole),
            Step::Finish(role) => end.machine.finish(role),
            Step::Break => self.ends = Default::default(),
        }
        for (sender, receiver) in [(0, 1), (1, 0)] {
            let stored = self.kept[receiver].stored.each_ref().map(|stored| stored.len() as u64);
            assert!(
                self.kept[sender].acknowledged.iter().zip(stored).all(|(gone, stored)| *gone <= stored),
                "a message is lost"
            );
        }
    }

    fn run_out(&mut self, steps: &[Step]) {
        for _ in 0..4 * MESSAGES {
            steps.iter().for_each(|step| (0..2).for_each(|side| self.act(side, *step)));
        }
    }
}

impl End {
    fn transmit(&mut self) {
        let Observed { requested, sent, said, heard } = &mut self.observed;
        let frame = self.machine.transmit();
        let is_over = |ours, theirs| said.contains(&ours) || heard.contains(&theirs);
        let is_owed = heard.len() > said.iter().filter(|ours| heard.iter().any(|theirs| theirs != *ours)).count();
        match &frame {
            Some(Frame::Done { role }) => {
                assert!(!said.contains(role), "`done` is said twice");
                said.push(*role);
            }
            Some(Frame::Ack { .. }) => {}
            _ if is_owed => panic!("{frame:?} in place of the answer to `done`"),
            Some(Frame::Request { .. }) => assert!(!is_over(Role::Receiver, Role::Sender), "a request follows `done`"),
            Some(frame) => assert!(!is_over(Role::Sender, Role::Receiver), "{frame:?} follows `done`"),
            None => {}
        }
        if let Some(Frame::Batch(Payload { room, sequences, .. })) = &frame {
            *sent.entry(room.clone()).or_default() += sequences.len();
            assert!(sent.get(room) <= requested.get(room), "the credit is exceeded");
        }
        self.outbound.extend(frame);
    }

    fn store(&mut self, kept: &mut Kept, is_whole: bool) {
        if let Some(payload) = self.machine.take_payload() {
            let number = (0..ROOMS).position(|number| room(number) == payload.room).unwrap();
            let stored = &mut kept.stored[number];
            // As a subscriber does, it drops what it has had and keeps the rest as it comes.
            let last = stored.last().copied().unwrap_or(0);
            stored.extend(payload.sequences.iter().map(|sequence| sequence.0).filter(|sequence| *sequence > last));
            self.machine.settle(&payload.room, payload.marks().next().unwrap(), None);
            self.unacknowledged[number] = payload.marks().next_back();
        }
        for number in (0..ROOMS).filter(|_| is_whole) {
            self.unacknowledged[number].take().inspect(|last| self.machine.settle(&room(number), *last, None));
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let step = prop_oneof![
        20 => (0..ROOMS, 0..8_u32).prop_map(|(room, count)| Step::Request(room, count)),
        40 => (0..ROOMS, 1..5_u64).prop_map(|(room, count)| Step::Send(room, count)),
        60 => Just(Step::Transmit),
        60 => Just(Step::Receive),
        25 => any::<bool>().prop_map(Step::Store),
        2 => prop_oneof![Just(Role::Sender), Just(Role::Receiver)].prop_map(Step::Finish),
        1 => Just(Step::Break),
    ];
    prop::collection::vec((0..2_usize, step), 0..400)
}

fn after(steps: Vec<(usize, Step)>) -> Pair {
    let mut pair = Pair::default();
    steps.into_iter().for_each(|(side, step)| pair.act(side, step));
    pair
}

const FLOW: [Step; 3] = [Step::Transmit, Step::Receive, Step::Store(true)];

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn both_sides_finish_whichever_begins_to(steps in steps(), sides in [0..2_usize, 0..2]) {
        let mut pair = after(steps);
        // For each direction, one of its two ends says `done`.
        for (sender, side) in sides.into_iter().enumerate() {
            pair.act(side, Step::Finish(if side == sender { Role::Sender } else { Role::Receiver }));
        }
        pair.run_out(&FLOW);
        prop_assert!(pair.ends.iter().all(|end| end.machine.is_finished() && end.machine.is_drained()));
    }

    #[test]
    fn nothing_is_lost_or_reordered_across_breaks(steps in steps()) {
        let mut pair = after(steps);
        pair.act(0, Step::Break);
        (0..2 * ROOMS).for_each(|each| pair.act(each % 2, Step::Request(each / 2, MESSAGES as u32)));
        pair.run_out(&[&[Step::Send(0, 3), Step::Send(1, 4)], &FLOW[..]].concat());
        for Kept { acknowledged, stored } in pair.kept {
            prop_assert_eq!(acknowledged, [MESSAGES; ROOMS]);
            prop_assert!(stored.iter().all(|stored| stored.iter().copied().eq(1..=MESSAGES)));
        }
    }
}

#[test]
fn each_breach_is_named() {
    let breach_of = |frames: &[Frame]| {
        let mut machine = Machine::default();
        machine.open(room(0), Opening::default(), 2);
        machine.transmit().unwrap();
        frames.iter().find_map(|frame| machine.receive(frame.clone()).err())
    };
    let batch = |number, last| Frame::Batch(payload(&room(number), 1..=last));
    let request = |number| Frame::Request { room: room(number), count: 1, opening: Opening::default() };
    let done = |role| Frame::Done { role };
    let ack = Frame::Ack { room: room(0), through: Mark { run: Run::default(), sequence: Sequence(1) } };

    assert_eq!(breach_of(&[batch(0, 2), request(0), done(Role::Sender), done(Role::Receiver)]), None);
    assert_eq!(breach_of(&[batch(0, 2), batch(0, 1)]), Some(Breach::OverCredit));
    assert_eq!(breach_of(&[batch(1, 1)]), Some(Breach::NotRequested(room(1))));
    assert_eq!(breach_of(&[request(0), ack]), Some(Breach::NotSent(Sequence(1))));
    assert_eq!(breach_of(&(0..17).map(request).collect::<Vec<_>>()), Some(Breach::TooManyRooms));
    for late in [batch(0, 1), Frame::Advertise { room: room(0), head: Sequence(1), notice: None }, done(Role::Sender)] {
        assert_eq!(breach_of(&[done(Role::Sender), late]), Some(Breach::AfterDone));
    }
    assert_eq!(breach_of(&[done(Role::Receiver), request(0)]), Some(Breach::AfterDone));
}
