//! Three workers sort lists for a lead, and two of them are faulty. This counts the wrong results
//! that reach the lead's final answer, without a check at the merge and with one.

use std::time::Duration;

use fencepost_client::run::Child;
use fencepost_client::{Attempt, Client, Failure};

const PARTS: u32 = 30;

fn part(index: u32) -> Vec<u32> {
    (0..6).map(|n| (index * 7 + 100 - n * 11) % 100).collect()
}

/// Checking is cheaper than doing: the same numbers, in rising order.
fn check(index: u32, sorted: &[u32]) -> Result<(), &'static str> {
    if !sorted.is_sorted() {
        return Err("it is not in rising order");
    }
    let given = part(index);
    let is_whole = sorted.len() == given.len() && given.iter().all(|n| sorted.contains(n));
    is_whole.then_some(()).ok_or("it does not have the numbers that it was given")
}

/// Every answer is well formed and on time. A faulty worker takes care only once it is told off.
async fn sort(mut numbers: Vec<u32>, attempt: Attempt) -> Result<Vec<u32>, Failure> {
    numbers.sort();
    match attempt.subject() {
        _ if attempt.rejection().is_some() => {}
        "sort.forgetful" => _ = numbers.pop(),
        "sort.muddled" if numbers[0].is_multiple_of(2) => numbers.swap(0, 1),
        _ => {}
    }
    Ok(numbers)
}

async fn lead(checks: bool, attempt: Attempt) -> Result<Vec<Vec<u32>>, Failure> {
    let workers = ["sort.careful", "sort.forgetful", "sort.muddled"];
    let parts = (0..PARTS).map(|index| Child::new(workers[index as usize % 3], part(index)));
    let children = attempt.spawn("sort", parts).await?;
    Ok(match checks {
        true => children.all_checked(|index, sorted: &Vec<u32>| check(index, sorted)).await?,
        false => children.all().await?,
    })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::from_env().await?;
    let sorters = client.worker("sort.*").concurrency(8).start(sort).await?;
    let leader = client.worker("merge").start(lead).await?;

    let mut wrong = Vec::new();
    for checks in [false, true] {
        let merged = client.submit("merge", checks).deadline(Duration::from_secs(60));
        let merged: Vec<Vec<u32>> = merged.result().await?;
        let differs = |(index, sorted): &(u32, Vec<u32>)| {
            let mut right = part(*index);
            right.sort();
            *sorted != right
        };
        wrong.push((0..).zip(merged).filter(differs).count());
    }
    println!(
        "wrong results in the final answer: {} of {PARTS} with no merge check, {} with one",
        wrong[0], wrong[1]
    );
    tokio::join!(sorters.shutdown(), leader.shutdown());
    Ok(())
}
