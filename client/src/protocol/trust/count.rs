//! Counting a vote's ballots, and deciding what it does next.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use serde::Serialize;

use super::charter::Charter;
use super::lock::Locked;
use super::testimony::{Testimony, Witness};
use super::vote::{Opening, Poll, Signed, VoteTerms, commitment, json_body, number};
use crate::protocol::task::lifecycle::end;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{State, StateRecord};
use crate::protocol::time::Time;

/// How long a vote that has its quorum waits for the other reveals, so that they are on record.
const REVEAL_GRACE: Duration = Duration::from_secs(2);

/// One ballot and its reveal, as they stand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cast {
    pub has_ended: bool,
    pub commit: Option<Signed>,
    pub reveal_has_ended: bool,
    pub reveal: Option<Signed>,
}

impl Cast {
    pub fn commitment(&self) -> Option<(&Signed, String)> {
        let commit = self.commit.as_ref()?;
        Some((
            commit,
            Locked::parse(&commit.result)
                .map(|locked| locked.commitment)
                .filter(|text| text.len() == 64)?,
        ))
    }
}

/// How a voter was caught.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fault {
    /// It signed two different answers.
    Equivocated,
    /// It signed a commitment, and then an answer that is not the one committed to.
    BrokeCommitment,
}

#[derive(Clone, Debug, Default)]
pub struct Count {
    /// The ballots that count, by their answers.
    pub answers: BTreeMap<String, Vec<(u32, Witness)>>,
    /// Every answer that matches its commitment, counted or not.
    pub revealed: BTreeMap<u32, String>,
    /// By agent. None of their ballots counts.
    pub faults: BTreeMap<String, (Fault, [Signed; 2])>,
}

pub fn count(
    charter: &Charter,
    vote: &StoredTask,
    terms: &VoteTerms,
    poll: &Poll,
    casts: &[Cast],
) -> Count {
    let (mut count, mut valid) = (Count::default(), Vec::<(u32, &Signed, Opening)>::new());
    for (index, closed_on) in poll.closed.iter().flat_map(|(_, commitments)| commitments) {
        let Some(cast) = casts.get(*index as usize) else { continue };
        let both = cast.commitment().zip(cast.reveal.as_ref());
        let Some(((commit, promised), reveal)) =
            both.filter(|((commit, _), reveal)| commit.agent == reveal.agent)
        else {
            continue;
        };
        if commitment(&commit.task.id, &commit.agent, &reveal.result) != promised {
            count.faults.insert(
                commit.agent.clone(),
                (Fault::BrokeCommitment, [commit.clone(), reveal.clone()]),
            );
        } else if let Some(opening) =
            Opening::parse(&reveal.result).filter(|_| promised == *closed_on)
        {
            let differs = |(_, other, said): &&(u32, &Signed, Opening)| {
                other.agent == reveal.agent && said.answer.get() != opening.answer.get()
            };
            if let Some((_, other, _)) = valid.iter().find(differs) {
                count.faults.insert(
                    reveal.agent.clone(),
                    (Fault::Equivocated, [(*other).clone(), reveal.clone()]),
                );
            }
            valid.push((*index, reveal, opening));
        }
    }
    let mut voices = HashSet::new();
    for (index, reveal, Opening { answer, salt }) in valid {
        count.revealed.insert(index, answer.get().to_owned());
        if !count.faults.contains_key(&reveal.agent)
            && voices.insert(terms.voice(charter, &reveal.agent))
        {
            let witness =
                Witness { number: number(vote, index), salt, proof: reveal.proof.clone() };
            count.answers.entry(answer.get().to_owned()).or_default().push((index, witness));
        }
    }
    count
}

/// What to do about a vote that is open.
#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Write(Box<StateRecord>),
    Wait(Time),
}

/// Whether no more commitments need be waited for, so that answers may be revealed.
pub fn may_close(
    charter: &Charter,
    vote: &StoredTask,
    terms: &VoteTerms,
    casts: &[Cast],
    now: Time,
) -> bool {
    let all_in = casts.len() >= terms.voters as usize && casts.iter().all(|cast| cast.has_ended);
    voices(charter, terms, casts).len() >= terms.threshold as usize
        && (all_in || now >= terms.commit_by(vote))
}

fn voices(charter: &Charter, terms: &VoteTerms, casts: &[Cast]) -> BTreeSet<String> {
    casts
        .iter()
        .filter_map(Cast::commitment)
        .map(|(commit, _)| terms.voice(charter, &commit.agent))
        .collect()
}

/// `casts` has one entry for each of the poll's ballots.
pub fn decide(
    charter: &Charter,
    vote: &StoredTask,
    terms: &VoteTerms,
    state: &StateRecord,
    casts: &[Cast],
    now: Time,
) -> Move {
    let poll = state.ties().poll.clone().unwrap_or_default();
    let write = |poll| {
        let mut next = state.clone();
        (next.at, next.ties_mut().poll) = (now, Some(poll));
        Move::Write(Box::new(next))
    };
    let give_up = |why: String| Move::Write(Box::new(no_quorum(vote, state, &why, now)));
    let (deadline, threshold) = (vote.record.deadline, terms.threshold as usize);
    let Some((closed_at, committed)) = &poll.closed else {
        let commitments =
            (0..).zip(casts).filter_map(|(index, cast)| Some((index, cast.commitment()?.1)));
        let (commitments, heard): (BTreeMap<_, _>, _) =
            (commitments.collect(), voices(charter, terms, casts).len());
        // A voice that has taken several ballots must not keep another from voting.
        let ballots = terms
            .voters
            .saturating_add((commitments.len() - heard) as u32)
            .min(terms.ballots_max());
        return if poll.ballots < ballots {
            write(Poll { ballots, ..poll })
        } else if may_close(charter, vote, terms, casts, now) {
            write(Poll { closed: Some((now, commitments)), ..poll })
        } else if heard + casts.iter().filter(|cast| !cast.has_ended).count() < threshold {
            give_up(format!("too many voters failed for {threshold} to agree"))
        } else {
            Move::Wait(Some(terms.commit_by(vote)).filter(|time| now < *time).unwrap_or(deadline))
        };
    };
    let open = committed
        .keys()
        .filter(|index| casts.get(**index as usize).is_some_and(|cast| !cast.reveal_has_ended))
        .count();
    let count = count(charter, vote, terms, &poll, casts);
    let (answer, agreeing) =
        count.answers.iter().max_by_key(|(_, agreeing)| agreeing.len()).unzip();
    let (most, grace_end) = (
        agreeing.map_or(0, Vec::len),
        *closed_at + REVEAL_GRACE.min(deadline.since(*closed_at) / 2),
    );
    match answer.zip(agreeing).filter(|_| most >= threshold) {
        Some(_) if open > 0 && now < grace_end => Move::Wait(grace_end),
        Some((answer, agreeing)) => {
            let mut next = state.clone();
            next.ties_mut().disowned = true;
            next = end(vote, next, State::Succeeded, Ok(json_body(answer.clone())), None, now);
            let witnesses = agreeing.iter().map(|(_, witness)| witness.clone()).collect();
            next.testimony =
                Some(Box::new(Testimony { witnesses, ..Testimony::new(vote.kin(), None) }));
            Move::Write(Box::new(next))
        }
        None if most + open < threshold && open == 0 => {
            give_up(format!("at most {most} voters agree, and {threshold} must"))
        }
        None if now < grace_end => Move::Wait(grace_end),
        None if most + open < threshold => {
            give_up(format!("at most {} voters can agree, and {threshold} must", most + open))
        }
        None => Move::Wait(deadline),
    }
}

pub fn no_quorum(vote: &StoredTask, state: &StateRecord, why: &str, now: Time) -> StateRecord {
    let mut next = state.clone();
    next.ties_mut().poll.get_or_insert_default().no_quorum = true;
    end(vote, next, State::Failed, Err(format!("no quorum: {why}")), None, now)
}

impl StateRecord {
    pub fn has_no_quorum(&self) -> bool {
        self.state == State::Failed && self.ties().poll.as_ref().is_some_and(|poll| poll.no_quorum)
    }
}
