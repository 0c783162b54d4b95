//! Changes to text, and to bytes of no known form.

use super::dice::Dice;

const WORDS: &str = "\" \\ \\u \\ud83d\\ude00 \\u0000 é 😀 \u{feff} \u{ffff} İ { } [ ] , : null -0 1e308 \
                     1e-324 .0 - + . * > = =2F ~0 ~1 / .. # ? L W @ \n \r \t \0";

pub fn change(input: &mut Vec<u8>, donor: &[u8], dice: &mut Dice) {
    let start = dice.below(input.len() + 1);
    let mut place = start..input.len().min(start + dice.below(4));
    let new = match dice.below(7) {
        0 => Vec::new(),
        1 => vec![dice.roll() as u8],
        2 => piece(donor, 40, dice).to_vec(),
        3 => {
            let times = *dice.pick(&[2, 17, 101, 300]);
            piece(input, 6, dice).repeat(times)
        }
        4 => dice.pick(&Vec::from_iter(WORDS.split(' '))).as_bytes().to_vec(),
        _ => {
            let start = start + input[start..].iter().position(u8::is_ascii_digit).unwrap_or(0);
            let digits = input[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            place = start..start + digits;
            dice.edge().to_string().into_bytes()
        }
    };
    input.splice(place, new);
}

fn piece<'a>(bytes: &'a [u8], longest: usize, dice: &mut Dice) -> &'a [u8] {
    let rest = &bytes[dice.below(bytes.len())..];
    &rest[..rest.len().min(1 + dice.below(longest))]
}
