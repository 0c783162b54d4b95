//! Changes that keep an input's structure, which changing bytes at random seldom does.

mod dice;
mod donors;
mod text;
mod tree;

use self::dice::Dice;
use self::donors::Donors;
use self::tree::Node;

/// Changes inputs, with pieces that it takes from the seeds.
pub struct Mutator {
    seeds: Vec<Vec<u8>>,
    donors: Donors,
}

impl Mutator {
    pub fn new(seeds: &[Vec<u8>]) -> Self {
        Self { seeds: seeds.to_vec(), donors: Donors::of(seeds) }
    }

    pub fn mutate(&self, input: &[u8], seed: u64) -> Vec<u8> {
        let mut dice = Dice::new(seed);
        let changes = 1 + dice.below(3);
        match Node::read(input).filter(|_| !dice.one_in(10)) {
            Some(mut node) => {
                (0..changes).for_each(|_| node.change(&self.donors, &mut dice));
                node.write()
            }
            None => {
                let mut input = input.to_vec();
                for _ in 0..changes {
                    let donor = dice.pick(&self.seeds);
                    text::change(&mut input, donor, &mut dice);
                }
                input
            }
        }
    }
}
