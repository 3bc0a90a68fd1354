//! A fleet of idle guests on several replicas of the catalog service and the executor, of which one pair is lost.

use std::thread::sleep;
use std::time::{Duration, Instant};

use towline_testbed::{SERVICES, Towline, eventually_within};

use crate::guests::{SETTLING, Servers, fleet_flags, is_ready};
use crate::report::{Figure, Goal, Report, Unit};
use crate::{Options, usage};

const GUESTS: usize = 4_000;
const REPLICAS: usize = 4;
const WAIT_LIMIT: Duration = Duration::from_mins(5);

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let (count, servers) = (options.size(GUESTS), Servers::start());
    let (management, guests) = servers.fleet(count);
    let start = Instant::now();
    let replica = |name| Towline::service(name, &management, fleet_flags);
    let others = [SERVICES[2], SERVICES[3]].map(replica);
    let pairs = [(); REPLICAS].map(|()| [SERVICES[0], SERVICES[1]].map(replica));
    let ready = guests.wait("Ready", count).duration_since(start).as_secs_f64();
    let await_all_ready = || {
        eventually_within(WAIT_LIMIT, "every guest to be Ready at once", || {
            sleep(SETTLING);
            management.within("fleet").list("Guest").iter().all(is_ready).then_some(())
        })
    };
    await_all_ready();
    let used =
        || usage::total(pairs.iter().flatten().chain(&others).map(|service| service.usage()));
    let (usage, servers_before) = (used(), servers.cpu());
    eprintln!(
        "  {count} Ready in {ready:.1} s; API servers' CPU {servers_before:.1} s; {usage:.1?}"
    );

    // A replica that is frozen is like one whose node is lost: only its Lease tells the others.
    let (lost, survivors) = (&pairs[0], &pairs[1..]);
    let start = Instant::now();
    for service in lost {
        service.freeze();
    }
    eventually_within(WAIT_LIMIT, "the other replicas to serve every guest", || {
        sleep(Duration::from_secs(1));
        let sum = |service: usize, metric, state| {
            survivors.iter().map(|pair| gauge(&pair[service], metric, state)).sum::<usize>()
        };
        (sum(1, "towline_subscriptions", "current") == count
            && sum(0, "towline_catalogs", "ready") == count)
            .then_some(())
    });
    let takeover = start.elapsed().as_secs_f64();
    eprintln!(
        "  CPU for the takeover: API servers {:.1} s, services {:.1} s",
        servers.cpu() - servers_before,
        used().cpu - usage.cpu
    );
    await_all_ready();

    for (what, unit, value, goal) in [
        ("until all are Ready", Unit::Seconds, ready, Goal::None),
        ("memory for each", Unit::Mebibytes, usage.private / count as f64, Goal::AtMost(1.5)),
        ("until a lost replica's are served", Unit::Seconds, takeover, Goal::AtMost(30.0)),
    ] {
        report.add(Figure::new(
            &format!("{count} guests on {REPLICAS} replicas: {what}"),
            unit,
            value,
            goal,
        ));
    }
}

/// The sum of a gauge's series in one state.
fn gauge(service: &Towline, name: &str, state: &str) -> usize {
    let (metrics, start, label) =
        (service.metrics(), format!("{name}{{"), format!("state=\"{state}\""));
    let series = metrics.lines().filter(|line| line.starts_with(&start) && line.contains(&label));
    series.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum()
}
