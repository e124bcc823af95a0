//! Finds the transfers that bring data to where it is needed, for plans and for streams.
//!
//! Devices exchange data through their hosts, and hosts with each other.

use std::ops::Range;

use super::machine::{Machine, serving_holder};
use super::state::residency::Residency;
use crate::types::Site;

/// One transfer of a route.
pub(crate) struct Hop {
    pub range: Range<usize>,
    /// `None` fills in the buffer's initial constant.
    pub from: Option<Site>,
    pub to: Site,
    /// Whether it is one leg of a move between two devices.
    pub relay: bool,
}

/// The hops that make `site` hold `range` of a buffer, each after those that it needs.
pub(crate) fn route(
    machine: &Machine,
    residency: &Residency,
    is_image: bool,
    range: &Range<usize>,
    site: Site,
) -> Vec<Hop> {
    let mut router = Router { machine, residency, is_image, hops: Vec::new() };
    router.bring(range, site, false);
    router.hops
}

struct Router<'a> {
    machine: &'a Machine,
    residency: &'a Residency,
    is_image: bool,
    hops: Vec<Hop>,
}

impl Router<'_> {
    /// `passes_on` says that the data is on its way to a device. Returns whether any of it came from one.
    fn bring(&mut self, range: &Range<usize>, site: Site, passes_on: bool) -> bool {
        let host = self.machine.host_of(site);
        let ends_on_device = passes_on || site != host;
        let mut any_from_device = false;
        for (piece, mut from) in self.residency.missing(range, site, |holders| self.last_stop(holders, site))
        {
            // Not every driver can fill an image.
            if site != host && self.is_image {
                from = Some(host);
            }
            let from_device = match from {
                Some(Site::Device(_)) => true,
                Some(other_host) => self.bring(&piece, other_host, ends_on_device),
                None => false,
            };
            any_from_device |= from_device;
            self.hops.push(Hop { range: piece, from, to: site, relay: from_device && ends_on_device });
        }
        any_from_device
    }

    /// Where `site` gets what these hold from.
    fn last_stop(&self, holders: &[Site], site: Site) -> Site {
        let host = self.machine.host_of(site);
        if site != host {
            return host;
        }
        let own_device = holders.iter().find(|&&holder| self.machine.host_of(holder) == site);
        own_device.copied().unwrap_or_else(|| self.machine.host_of(holders[serving_holder(holders, site)]))
    }
}
